-- Who is online, which channels are occupied, and which publications await confirmation.
--
-- Each has a record in one hash. The record's name begins with `u` for a user, `c` for a channel, `n`
-- for a user's connections, and `p` for a publication, which is followed by its position and channel.

local LAST_SEEN_LEASE = 30 * 24 * 60 * 60 * 1000
local DECISION_LEASE = 6 * 60 * 1000
-- Every node ticks each second, so a longer pause means that no client could log in either.
local OUTAGE = 2500

local records_key = key('records', 'all')
-- The records' names, by when each is next looked at.
local due_key = key('due', 'all')
-- The nodes that have holds, by when each counts as dead.
local holders_key = key('holders', 'all')

---@class Record
---@field holders table<string, string[]> For each node that holds it, the devices or the connections' names.
---@field is_on? boolean It has been logged as online or occupied.
---@field is_pending? boolean It is a publication that has not been logged yet.
---@field linger? number
---@field seen? number When a hold last ended.

---@param name string
---@return Record|false
local function load_record(name)
    local packed = redis.call('HGET', records_key, name)
    return packed and cmsgpack.unpack(packed)
end

---@param name string
---@param record Record
---@param due number|false
local function save_record(name, record, due)
    redis.call('HSET', records_key, name, cmsgpack.pack(record))
    if due then
        redis.call('ZADD', due_key, due, name)
    else
        redis.call('ZREM', due_key, name)
    end
end

---@param name string
local function delete_record(name)
    redis.call('HDEL', records_key, name)
    redis.call('ZREM', due_key, name)
end

---@param name string
---@param record Record
local function save_own_hold(name, record)
    begin_writing()
    open_changes()
    redis.call('ZADD', holders_key, now + NODE_LEASE, own_uid)
    redis.call('HSET', key('holds', 'all') .. own_uid, name, '')
    local letter = ({ u = 'O', c = 'C' })[string.sub(name, 1, 1)]
    if letter and not record.is_on then
        record.is_on = true
        log_change(letter, string.sub(name, 2))
    end
    save_record(name, record, false)
end

---@param node string
---@param name string
---@param seen number
local function end_hold(node, name, seen)
    redis.call('HDEL', key('holds', 'all') .. node, name)
    local record = load_record(name)
    if not record or not record.holders[node] then
        return
    end
    record.holders[node], record.seen = nil, math.max(record.seen or 0, seen)
    if next(record.holders) then
        save_record(name, record, false)
    elseif record.is_on then
        save_record(name, record, now + record.linger)
    else
        delete_record(name)
    end
end

function operations.hold(name, linger, ...)
    local record = load_record(name) or { holders = {} }
    record.holders[own_uid], record.linger = { ... }, linger + 0
    save_own_hold(name, record)
end

function operations.end_hold(name)
    end_hold(own_uid, name, now)
end

-- Returns the next cursor, and the names of some of the records that this node holds.
function operations.own_holds(cursor)
    return scan_fields(key('holds', 'all') .. own_uid, cursor)
end

-- Adds one connection to this node's hold, unless the user has `limit` others.
function operations.admit(name, connection, limit)
    local record, others, count = load_record(name) or { holders = {} }, { [connection] = true }, 0
    local is_known = false
    for node, connections in pairs(record.holders) do
        -- A node that has died no longer listens, and its clients must be able to come back at once.
        if node == own_uid or count_subscribers(node_topic('node:' .. node)) > 0 then
            for _, other in ipairs(connections) do
                is_known = is_known or other == connection
                count, others[other] = count + (others[other] and 0 or 1), true
            end
        end
    end
    if count >= limit + 0 and not is_known then
        return 0
    end
    local own = { connection }
    for _, other in ipairs(record.holders[own_uid] or {}) do
        own[#own + 1] = other ~= connection and other or nil
    end
    record.holders[own_uid] = own
    save_own_hold(name, record)
    return 1
end

-- Returns the log's place, and for each user whether they are online, when they were last seen, and
-- their devices.
function operations.statuses(...)
    local found = {}
    for index, user in ipairs({ ... }) do
        local record, devices = load_record('u' .. user) or { holders = {} }, {}
        for _, of_node in pairs(record.holders) do
            for _, device in ipairs(of_node) do
                devices[#devices + 1], reply_room = device, reply_room - #device
            end
        end
        found[index] = { record.is_on and 1 or 0, next(record.holders) and now or record.seen or 0, devices }
        reply_room = reply_room - 32
    end
    return { struct.pack('>c8I8', open_changes()), found }
end

---@param name string
---@param letter string
local function decide(name, letter)
    log_change(letter, string.sub(name, 2))
    save_record(name, { holders = {} }, now + DECISION_LEASE)
end

function operations.expect(place, channel, within)
    local name = 'p' .. place .. channel
    if not load_record(name) then
        begin_writing()
        open_changes()
        save_record(name, { holders = {}, is_pending = true }, now + within)
    end
end

function operations.confirm(channel, ...)
    begin_writing()
    for _, place in ipairs({ ... }) do
        local record = load_record('p' .. place .. channel)
        if not record or record.is_pending then
            decide('p' .. place .. channel, 'D')
        end
    end
end

function operations.unconfirmed(channel, epoch, first, last)
    local offsets = {}
    for offset = first + 0, last + 0 do
        local record = load_record('p' .. struct.pack('>c8I8', epoch, offset) .. channel)
        if record and record.is_pending then
            offsets[#offsets + 1] = offset
        end
    end
    return offsets
end

-- For users and for channels: nothing goes off until its `linger` has passed since this time.
---@param lacking string The letters of the kinds whose holds some live node does not enter.
---@return table<string, number>
local function update_waits(lacking)
    local stored, waits = redis.call('HMGET', status_key, 'wait:u', 'wait:c', 'ticked'), {}
    local was_out = now - (tonumber(stored[3]) or 0) > OUTAGE
    for index, kind in ipairs({ 'u', 'c' }) do
        local from = string.find(lacking, kind) and now + OUTAGE or was_out and now or 0
        waits[kind] = math.max(tonumber(stored[index]) or 0, from)
    end
    redis.call('HSET', status_key, 'wait:u', waits.u, 'wait:c', waits.c, 'ticked', now)
    return waits
end

---@param name string
---@param waits table<string, number>
local function handle_due(name, waits)
    local kind, record = string.sub(name, 1, 1), load_record(name)
    if record and record.is_pending then
        decide(name, 'N')
    elseif not record or not record.is_on then
        delete_record(name)
    elseif waits[kind] + record.linger > now then
        save_record(name, record, waits[kind] + record.linger)
    elseif kind == 'u' then
        log_change('F', struct.pack('>I8', record.seen) .. string.sub(name, 2))
        save_record(name, { holders = {}, seen = record.seen }, now + LAST_SEEN_LEASE)
    else
        log_change('V', string.sub(name, 2))
        delete_record(name)
    end
end

-- Renews this node's leases, and logs what is due. Returns whether anything has been denied. If any
-- of this file is in use, it also returns the log's epoch, whether a report waits, the milliseconds
-- until more is due, and a node that has died.
function operations.tick(has_holds, may_bury, lacking)
    local has_denials = redis.call('EXISTS', has_denials_key)
    if has_holds ~= '1' and redis.call('EXISTS', status_key) == 0 then
        return { has_denials, false }
    end
    begin_writing()
    if has_holds == '1' then
        redis.call('ZADD', holders_key, now + NODE_LEASE, own_uid)
    end
    if redis.call('HGET', status_key, 'reporter') == own_uid then
        redis.call('HSET', status_key, 'lease', now + REPORTER_LEASE)
    end
    local waits = update_waits(lacking)
    for _, name in ipairs(redis.call('ZRANGEBYSCORE', due_key, '-inf', now, 'LIMIT', 0, SWEEP_SLICE)) do
        handle_due(name, waits)
    end
    local epoch, newest = open_changes()
    trim_changes(newest)
    local due = redis.call('ZRANGEBYSCORE', due_key, '-inf', now + 1000, 'WITHSCORES', 'LIMIT', 0, 1)[2]
    local dead = may_bury == '1' and redis.call('ZRANGEBYSCORE', holders_key, '-inf', now, 'LIMIT', 0, 1)[1]
    local pause = due and math.max(due - now, 0) or 1000
    return { has_denials, { epoch, last_reported() < newest and 1 or 0, pause, dead or false } }
end

-- Ends some of a dead node's holds, unless it has come back.
function operations.bury_holds(node)
    local lease = tonumber(redis.call('ZSCORE', holders_key, node))
    if not lease or lease > now then
        return
    end
    begin_writing()
    for _, name in ipairs(redis.call('HRANDFIELD', key('holds', 'all') .. node, SWEEP_SLICE)) do
        end_hold(node, name, lease - NODE_LEASE)
    end
    if redis.call('EXISTS', key('holds', 'all') .. node) == 0 then
        redis.call('ZREM', holders_key, node)
    end
end
