-- The log of what the backend is told once for the cluster. `change.rs` describes an entry.

local MAX_CHANGES = 500000
-- How long a reported change stays in the log, for a node that is cut off and has watchers.
local CHANGE_LEASE = 2 * 60 * 1000
local REPORTER_LEASE = 3000
local REPORT_SLICE, REPORT_BYTES = 200, 8 * 1024
local CHANGES_SLICE = 1000
local CHANGE_HEADER = 25

-- A hash with the log's `epoch`, its `newest` and its last `reported` offset, and who is reporting.
local status_key = key('status', 'all')
local changes_key = key('changes', 'all')

-- The log begins a new epoch whenever writes may have been lost. Its offsets go on.
---@return string epoch
---@return integer newest
local function open_changes()
    local stored = redis.call('HMGET', status_key, 'replid', 'epoch', 'newest')
    if stored[1] ~= replid then
        redis.call('HSET', status_key, 'replid', replid, 'epoch', fresh_epoch)
        stored[2] = fresh_epoch
    end
    return stored[2], tonumber(stored[3]) or 0
end

---@return integer
local function last_reported()
    return tonumber(redis.call('HGET', status_key, 'reported')) or 0
end

---@param letter string
---@param rest string
local function log_change(letter, rest)
    local epoch = open_changes()
    local offset = redis.call('HINCRBY', status_key, 'newest', 1)
    if redis.call('RPUSH', changes_key, letter .. struct.pack('>c8I8I8', epoch, offset, now) .. rest) > MAX_CHANGES then
        redis.call('LPOP', changes_key)
    end
end

---@param newest integer
---@return integer offset That of the last change that is no longer in the log.
local function last_dropped(newest)
    return newest - redis.call('LLEN', changes_key)
end

---@param newest integer
local function trim_changes(newest)
    for _ = 1, math.min(last_reported() - last_dropped(newest), CHANGES_SLICE) do
        if struct.unpack('>I8', string.sub(redis.call('LINDEX', changes_key, 0), 18, 25)) + CHANGE_LEASE > now then
            return
        end
        redis.call('LPOP', changes_key)
    end
end

-- Returns the place that it has reached, whether changes have been missed before that, whether more
-- follow, and the users' changes. With an empty `epoch` it only finds the end of the log.
function operations.changes_after(epoch, after)
    local its_epoch, newest = open_changes()
    local first, found = after - last_dropped(newest), {}
    if epoch ~= its_epoch or first < 0 then
        return { struct.pack('>c8I8', its_epoch, newest), epoch ~= '' and 1 or 0, 0, found }
    end
    local entries = redis.call('LRANGE', changes_key, first, first + CHANGES_SLICE - 1)
    for _, entry in ipairs(entries) do
        if string.find(entry, '^[OF]') then
            found[#found + 1], reply_room = entry, reply_room - #entry
        end
    end
    return { struct.pack('>c8I8', epoch, after + #entries), 0, after + #entries < newest and 1 or 0, found }
end

-- Makes this node the reporter, unless another is. Returns the place at which the report ends, how
-- many changes were dropped before it, and its changes.
function operations.take_report()
    local epoch, newest = open_changes()
    local reported, dropped = last_reported(), last_dropped(newest)
    local reporter, lease = unpack(redis.call('HMGET', status_key, 'reporter', 'lease'))
    if reported >= newest or reporter and reporter ~= own_uid and lease + 0 > now then
        return false
    end
    begin_writing()
    redis.call('HSET', status_key, 'reporter', own_uid, 'lease', now + REPORTER_LEASE)
    local first, found, bytes = math.max(reported - dropped, 0), {}, 0
    for _, entry in ipairs(redis.call('LRANGE', changes_key, first, first + REPORT_SLICE - 1)) do
        if bytes > REPORT_BYTES then
            break
        end
        found[#found + 1], bytes = entry, bytes + #entry - CHANGE_HEADER
    end
    local reached = found[1] and dropped + first + #found or newest
    return { struct.pack('>c8I8', epoch, reached), math.max(dropped - reported, 0), found }
end

-- After a loss of writes, other changes may have the reported offsets. So only the same epoch counts.
function operations.finish_report(epoch, offset)
    begin_writing()
    if open_changes() == epoch and offset + 0 > last_reported() then
        redis.call('HSET', status_key, 'reported', offset)
    end
    if redis.call('HGET', status_key, 'reporter') == own_uid then
        redis.call('HDEL', status_key, 'reporter', 'lease')
    end
end
