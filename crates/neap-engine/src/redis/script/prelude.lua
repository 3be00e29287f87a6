-- The files of this directory are joined into one script, which runs a batch of operations.
-- ARGV holds the values below, and then for each operation its name, a count and its arguments.

-- On a Cluster, KEYS holds every key that the operations use, and all are in one slot.
local is_cluster = #KEYS > 0
local key_prefix, topic_prefix, own_uid = ARGV[1], ARGV[2], ARGV[3]
-- Random, and new with every call.
local fresh_epoch = ARGV[4]
local blank_lease = ARGV[5]
local is_large = ARGV[6] == '1'
-- The replication id that the node knows this master by, and when a script last read it.
local known_replid, known_since = ARGV[7], ARGV[8] + 0
-- If the slot has migrated to this master: the beginnings of the ids that masters have now.
local live_replids = ARGV[9]
-- An epoch that began before this time may have lost writes on a former owner of the slot.
local earliest_epoch = ARGV[10] + 0
local FIRST_OPERATION = 11

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- It changes with every restart and failover, which is whenever writes may have been lost.
local replid, has_read_replid = known_replid, false

---@return boolean is_master
local function read_replid()
    ---@type string
    local replication = redis.call('INFO', 'replication')
    replid, has_read_replid = string.match(replication, 'master_replid:(%x+)'), true
    return string.find(replication, 'role:master', 1, true) ~= nil
end

-- INFO costs more than a publication, and on a Cluster most calls have only one. A restart ends the
-- node's connection, and no master is demoted and promoted again within this time.
local REPLID_LEASE = 100
local may_assume_replid = is_cluster and now >= known_since and now < known_since + REPLID_LEASE
if not may_assume_replid and not read_replid() then
    return redis.error_reply('READONLY this server is a replica')
end

-- The bytes that the reply may still take. A small call has a small share of its batch's reply.
local reply_room = is_large and 4 * 1024 * 1024 or 32 * 1024
-- A long result is returned in pages of about this size, so that other calls get their turn.
local PAGE_BYTES = 1024 * 1024

-- A key that never exists. On a Cluster it comes first, unless the operations have one key each.
local trial_key = is_cluster and KEYS[1] or key_prefix .. 'trial:{all}'
local has_trial_key = string.find(trial_key, key_prefix .. 'trial:', 1, true) == 1

-- Redis looks at `maxmemory` only until a script's first write. This write changes nothing.
local trial = has_trial_key and redis.pcall('SET', trial_key, '', 'XX')
local write_refusal = type(trial) == 'table' and trial.err and trial

-- For what makes Redis grow without end. The rest goes on, so that memory can come free.
local function demand_room()
    if write_refusal then
        error(write_refusal)
    end
end

---@type table<string, fun(...: string): any>
local operations = {}

-- A Cluster ignores an empty hash tag.
local empty_tag = is_cluster and '%' or ''

---@param kind string
---@param tag string Has no braces.
---@return string
local function key(kind, tag)
    return key_prefix .. kind .. ':{' .. (tag == '' and empty_tag or tag) .. '}'
end

-- On a Cluster, a topic has the hash tag of the keys whose operations publish to it.
---@param tag string
---@return string
local function channel_topic(tag)
    return is_cluster and 'channel:{' .. (tag == '' and empty_tag or tag) .. '}' or 'channel:' .. tag
end

---@param name string
---@return string
local function node_topic(name)
    return is_cluster and name .. '{all}' or name
end

---@param topic string
---@param message string
---@return integer receivers
local function notify(topic, message)
    return redis.call(is_cluster and 'SPUBLISH' or 'PUBLISH', topic_prefix .. topic, message)
end

function operations.notify(name, message)
    return notify(node_topic(name), message)
end

-- Unlike PUBLISH, it does not count those who watch a pattern.
---@param topic string
---@return integer
local function count_subscribers(topic)
    return redis.call('PUBSUB', is_cluster and 'SHARDNUMSUB' or 'NUMSUB', topic_prefix .. topic)[2]
end

-- Removes nothing. A Redis that is full allows that, and then the rest of the script's writes; one
-- that lacks replicas, or cannot save, does not.
local function begin_writing()
    redis.call('ZREM', trial_key, '')
end

operations.begin_writing = begin_writing

-- Its answer shows that all before it has been done.
function operations.nothing() end
