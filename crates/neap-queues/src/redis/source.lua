-- The steps of a consumer. Each checks the lease and acts at once, so that a member that has lost
-- the lease can change nothing.

local stream, lease, set_aside = KEYS[1], KEYS[2], KEYS[3]
local operation, group, member = ARGV[1], ARGV[2], ARGV[3]
local FIRST_ARGUMENT = 4

-- All members read under one name, so that the group does not collect the names of former ones.
local CONSUMER = 'neap'

-- Entries are read a few at a time, since their size is not known beforehand.
local STEP = 16

-- It bounds the time for which one call drops pending entries that were deleted.
local MAX_STEPS = 200

local operations = {}

-- Returns the first command that the user may not run.
---@return string|false
function operations.check()
    local commands = {
        { 'GET', lease },
        { 'SET', lease, member },
        { 'PEXPIRE', lease, '1' },
        { 'DEL', lease },
        { 'XGROUP', 'CREATE', stream, group, '0' },
        { 'XINFO', 'GROUPS', stream },
        { 'XAUTOCLAIM', stream, group, CONSUMER, '0', '0' },
        { 'XREADGROUP', 'GROUP', group, CONSUMER, 'STREAMS', stream, '>' },
        { 'XREVRANGE', stream, '+', '-' },
        { 'XREAD', 'STREAMS', stream, '0' },
        { 'XACK', stream, group, '0' },
        { 'XADD', set_aside, '*', 'id', '0' },
    }
    for _, command in ipairs(commands) do
        if not redis.acl_check_cmd(unpack(command)) then
            return command[1]
        end
    end
    return false
end

---@return integer
function operations.renew()
    return redis.call('PEXPIRE', lease, ARGV[FIRST_ARGUMENT])
end

---@return integer
function operations.release()
    return redis.call('DEL', lease)
end

-- Returns the id, method and payload of the group's oldest entries that are not acknowledged. If
-- there are none, it also returns the id after which the next one will come.
---@return table
function operations.read()
    local max_count, max_bytes = tonumber(ARGV[FIRST_ARGUMENT]), tonumber(ARGV[FIRST_ARGUMENT + 1])
    local batch, bytes, cursor, has_pending = {}, 0, '0-0', true
    for _ = 1, MAX_STEPS do
        local count = math.min(STEP, max_count - #batch)
        local entries
        if has_pending then
            -- It also takes the entries that were deleted off the list of pending ones.
            local reply = redis.call('XAUTOCLAIM', stream, group, CONSUMER, 0, cursor, 'COUNT', count)
            cursor, entries, has_pending = reply[1], reply[2], reply[1] ~= '0-0'
        else
            local reply = redis.call('XREADGROUP', 'GROUP', group, CONSUMER, 'COUNT', count, 'STREAMS', stream, '>')
            if not reply and #batch > 0 then
                break
            elseif not reply then
                local newest = redis.call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1]
                return { batch, newest and newest[1] or '0-0' }
            end
            entries = reply[1][2]
        end
        for _, entry in ipairs(entries) do
            local fields, method, payload = entry[2], nil, nil
            for index = 1, #fields, 2 do
                if fields[index] == 'method' then
                    method = fields[index + 1]
                elseif fields[index] == 'payload' then
                    payload = fields[index + 1]
                end
            end
            batch[#batch + 1] = { entry[1], method or false, payload or false }
            bytes = bytes + #(method or '') + #(payload or '')
            -- The rest of this step stays pending, and so begins the next batch.
            if #batch == max_count or bytes >= max_bytes then
                return { batch, false }
            end
        end
    end
    return { batch, false }
end

-- Takes a count, that many ids, and then the id, cause, method and payload of each entry to set aside.
---@return integer
function operations.acknowledge()
    local last_id = FIRST_ARGUMENT + tonumber(ARGV[FIRST_ARGUMENT])
    -- Redis undoes nothing when a command fails, so the copies are made first.
    for index = last_id + 1, #ARGV, 4 do
        local id, cause, method, payload = unpack(ARGV, index, index + 3)
        redis.call('XADD', set_aside, '*', 'id', id, 'group', group, 'cause', cause,
            'method', method, 'payload', payload)
    end
    return redis.call('XACK', stream, group, unpack(ARGV, FIRST_ARGUMENT + 1, last_id))
end

if operation ~= 'check' and redis.call('GET', lease) ~= member then
    return false
end
return operations[operation]()
