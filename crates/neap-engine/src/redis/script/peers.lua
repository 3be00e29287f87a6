-- Questions and commands to all nodes. Commands are also logged, for a node that is cut off.

local COMMAND_LOG_BYTES = 8 * 1024 * 1024
local COMMAND_LOG_LEASE = 60 * 60 * 1000
-- About what Redis spends on an entry of a sorted set, beyond its text.
local ENTRY_OVERHEAD = 128
local REPLAY_SLICE = 256

-- A hash of the newest command's id, and the size of the log.
local commands_key = key('commands', 'all')
-- The messages, scored by their ids.
local command_log_key = key('command-log', 'all')

-- Returns the nodes that hold a lease, each with whether it is subscribed, and the least number of
-- answers to wait for.
function operations.ask_nodes(topic, question)
    notify(node_topic(topic), question)
    local nodes, has_lease = {}, false
    for index, node in ipairs(redis.call('ZRANGEBYSCORE', nodes_key, now, '+inf')) do
        local uid = string.sub(node, 1, UID_LENGTH)
        nodes[index] = { node, math.min(count_subscribers(node_topic('node:' .. uid)), 1) }
        has_lease = has_lease or uid == own_uid
    end
    -- If even the asker has no lease, Redis has lost the leases or refuses to renew them.
    return { nodes, has_lease and 0 or count_subscribers(node_topic(topic)) }
end

---@param question string
---@return string message The question, with its id and the id before it.
local function log_command(question)
    begin_writing()
    local stored = redis.call('HMGET', commands_key, 'newest', 'bytes')
    local previous = tonumber(stored[1]) or 0
    local bytes = redis.call('EXISTS', command_log_key) == 1 and tonumber(stored[2]) or 0
    -- Ids follow the clock, so that they still rise after Redis has lost its data.
    local id = math.max(previous + 1, now * 1000)
    -- These are the Protobuf fields 7 and 8, which an older node skips.
    local message = question .. struct.pack('<BI8BI8', 0x39, id, 0x41, previous)
    bytes = bytes + #message + ENTRY_OVERHEAD
    while bytes > COMMAND_LOG_BYTES do
        local oldest = redis.call('ZRANGEBYSCORE', command_log_key, '-inf', '+inf', 'LIMIT', 0, 1)[1]
        if not oldest then
            break
        end
        redis.call('ZREM', command_log_key, oldest)
        bytes = bytes - #oldest - ENTRY_OVERHEAD
    end
    redis.call('ZADD', command_log_key, id, message)
    redis.call('PEXPIRE', command_log_key, COMMAND_LOG_LEASE)
    redis.call('HSET', commands_key, 'newest', id, 'bytes', bytes)
    return message
end

-- Like `ask_nodes`. If Redis refuses writes, the command is sent without being logged.
function operations.command_nodes(topic, question)
    local is_logged, message = pcall(log_command, question)
    return operations.ask_nodes(topic, is_logged and message or question)
end

function operations.newest_command()
    return tonumber(redis.call('HGET', commands_key, 'newest')) or 0
end

-- Returns the newest id, and the first few messages that the log has after `id`.
function operations.commands_after(id)
    local messages = redis.call('ZRANGEBYSCORE', command_log_key, '(' .. id, '+inf', 'LIMIT', 0, REPLAY_SLICE)
    for _, message in ipairs(messages) do
        reply_room = reply_room - #message
    end
    return { operations.newest_command(), messages }
end

-- The permits that nobody has taken are kept for this many microseconds.
local PACE_BURST = 50 * 1000
-- What deadlines have forced beyond the rate is made up for, up to this many microseconds.
local PACE_DEBT = 1000 * 1000

-- Returns how many notices this node may give. The key holds the microsecond up to which the
-- cluster's permits have been taken.
function operations.take_notice_permits(rate, least, most)
    local name, micros, cost = key('pace', 'all'), time[1] * 1000000 + time[2], 1000000 / rate
    local taken_until = math.max(tonumber(redis.call('GET', name)) or 0, micros - PACE_BURST - cost)
    local granted = math.max(least + 0, math.min(most + 0, math.floor((micros - taken_until) / cost)))
    begin_writing()
    redis.call('SET', name, math.min(taken_until + granted * cost, micros + PACE_DEBT), 'PX', 10000)
    return granted
end
