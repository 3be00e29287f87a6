-- A channel's position is a hash. Its history is a list whose last entry has the top offset.

-- It is text, because Redis is slow to format a number for a command.
local POSITION_LEASE = string.format('%.0f', 30 * 24 * 60 * 60 * 1000)
local IDEMPOTENCY_LEASE = 300 * 1000
local READ_SLICE = 16
local SHORT_REPLID = 12

-- An entry of a history begins with its expiry. On a Cluster its position follows, since a broken
-- migration can pair a channel's top with an older copy of its history.
local ENTRY_HEADER = is_cluster and 24 or 8

---@class Top
---@field epoch string
---@field offset integer
---@field since integer When the epoch began.
---@field version string|false
---@field version_epoch string|false

---@param top Top
---@return string
local function position(top)
    return top.epoch .. struct.pack('>I8', top.offset)
end

---@param tag string
---@return Top
local function begin_epoch(tag)
    -- This master's clock may be behind that of the slot's former owner.
    local name, since = key('top', tag), math.max(now, earliest_epoch)
    redis.call('DEL', name, key('log', tag))
    redis.call('HSET', name, 'epoch', fresh_epoch, 'offset', 0, 'replid', replid, 'since', since)
    redis.call('PEXPIRE', name, blank_lease)
    local top = { epoch = fresh_epoch, offset = 0, since = since, version = false, version_epoch = false }
    notify(channel_topic(tag), 'T' .. position(top))
    return top
end

-- Whether a position that is stamped with another id keeps its epoch. See `data_loss.rs`.
---@param tag string
---@param stamp string
---@return boolean
local function adopt(tag, stamp)
    if not has_read_replid then
        read_replid()
    end
    if replid == known_replid and string.find(live_replids, string.sub(stamp, 1, SHORT_REPLID), 1, true) then
        redis.call('HSET', key('top', tag), 'replid', replid)
        return true
    end
    return stamp == replid
end

---@param tag string
---@return Top
---@return string name The key of the position.
local function open(tag)
    local name = key('top', tag)
    local stored = redis.call('HMGET', name, 'replid', 'epoch', 'offset', 'since', 'version', 'version_epoch')
    local since = stored[1] and stored[4] + 0
    if not since or since < earliest_epoch or stored[1] ~= replid and not adopt(tag, stored[1]) then
        return begin_epoch(tag), name
    end
    local offset = stored[3] + 0
    return { epoch = stored[2], offset = offset, since = since, version = stored[5], version_epoch = stored[6] }, name
end

---@param tag string
---@param body string
---@param bytes integer What the publication takes in a reply.
---@param size_text string The length of the history.
---@param ttl string
---@param version string Padded, since Lua's numbers have only 53 bits. Empty if there is none.
---@param version_epoch string
---@param marks string Protobuf fields that follow the body only in the live message. An older node skips them.
---@return string position
local function store(tag, body, bytes, size_text, ttl, version, version_epoch, marks)
    local top, name = open(tag)
    local log, size = key('log', tag), size_text + 0
    if version ~= '' then
        local is_comparable = version_epoch == '' or version_epoch == top.version_epoch
        if top.version and is_comparable and version <= top.version then
            return position(top)
        end
        redis.call('HSET', name, 'version', version, 'version_epoch', version_epoch)
    end
    top.offset = redis.call('HINCRBY', name, 'offset', '1')
    redis.call('PEXPIRE', name, POSITION_LEASE)
    local place = position(top)
    if redis.call('RPUSH', log, struct.pack('>I8', now + ttl) .. (is_cluster and place or '') .. body) > size then
        redis.call('LTRIM', log, '-' .. size_text, '-1')
    end
    redis.call('PEXPIRE', log, ttl)
    record_size(tag, top.epoch, top.offset, bytes, size, ttl)
    notify(channel_topic(tag), 'P' .. place .. body .. marks)
    return place
end

---@param tag string
---@param body string
---@param bytes string
---@param size string
---@param ttl string
---@param version string
---@param version_epoch string
---@param idempotency_key string
---@param marks string
---@return string position Empty if `size` is 0.
local function publish(tag, body, bytes, size, ttl, version, version_epoch, idempotency_key, marks)
    local receipt = idempotency_key ~= '' and key('receipt', tag) .. redis.sha1hex(idempotency_key)
    local place = receipt and redis.call('GET', receipt)
    if place then
        return place
    end
    -- Before anything is delivered, since a publisher that is refused tries again.
    if receipt or size ~= '0' then
        demand_room()
    end
    if size == '0' then
        place = ''
        notify(channel_topic(tag), 'U' .. body .. marks)
    else
        place = store(tag, body, bytes + 0, size, ttl, version, version_epoch, marks)
    end
    if receipt then
        redis.call('SET', receipt, place, 'PX', IDEMPOTENCY_LEASE)
    end
    return place
end

-- Makes a change that comes from a queue, and returns false if it has been made before. The hash
-- `progress` holds the last message's sequence, the latest time, and a field for each step of that
-- message that has been made. The sequence and the time are padded. See `Consumed` in `types.rs`.
---@param change fun(): string
---@param progress string
---@param sequence string
---@param made_at string
---@param step string
---@return string|false
local function once(change, progress, sequence, made_at, step)
    local last = redis.call('HMGET', progress, 'sequence', 'time', step)
    local is_next = not last[1] or sequence > last[1] or made_at > last[2]
    if not is_next and (sequence < last[1] or last[3]) then
        return false
    end
    demand_room()
    local result = change()
    if is_next then
        redis.call('DEL', progress)
    end
    local latest = last[2] and last[2] > made_at and last[2] or made_at
    redis.call('HSET', progress, 'sequence', sequence, 'time', latest, step, '')
    return result
end

-- Any further arguments are those of `once`.
function operations.publish(tag, body, bytes, size, ttl, version, version_epoch, idempotency_key, marks, ...)
    if not ... then
        return publish(tag, body, bytes, size, ttl, version, version_epoch, idempotency_key, marks)
    end
    return once(function()
        return publish(tag, body, bytes, size, ttl, version, version_epoch, idempotency_key, marks)
    end, ...)
end

-- Drops the oldest entries while they have expired, or do not belong to this top.
---@param log string
---@param top Top
---@return integer offset That of the oldest entry that is left.
local function drop_invalid(log, top)
    for offset = top.offset - redis.call('LLEN', log) + 1, top.offset do
        local oldest = redis.call('LINDEX', log, 0)
        local belongs = not is_cluster
            or offset > 0 and string.sub(oldest, 9, ENTRY_HEADER) == top.epoch .. struct.pack('>I8', offset)
        if belongs and struct.unpack('>I8', oldest) > now then
            return offset
        end
        redis.call('LPOP', log)
    end
    return top.offset + 1
end

-- Copies entries until they fill a page.
---@param log string
---@param first integer
---@param last integer
---@param max_bytes integer
---@return string[]|false bodies False if they take more than `max_bytes`.
local function copy_page(log, first, last, max_bytes)
    local bodies, bytes = {}, 0
    for start = first, last, READ_SLICE do
        for _, entry in ipairs(redis.call('LRANGE', log, start, math.min(start + READ_SLICE - 1, last))) do
            bytes, reply_room = bytes + #entry, reply_room - #entry
            if bytes > max_bytes then
                return false
            end
            bodies[#bodies + 1] = string.sub(entry, ENTRY_HEADER + 1)
            if bytes > PAGE_BYTES then
                return bodies
            end
        end
    end
    return bodies
end

-- Selects from the offsets above `after`, up to and including `until_`: the `oldest` or `newest`
-- `limit` of them, or with `whole`, all or none. Returns the top, the first offset selected, their
-- number, and the first page of their bodies. The page is false if they take more than `max_bytes`.
function operations.read(tag, epoch, after, until_, limit, which, max_bytes)
    local top, name = open(tag)
    local log = key('log', tag)
    redis.call('PEXPIRE', name, top.offset > 0 and POSITION_LEASE or blank_lease)
    local first, last = after + 1, math.min(until_ + 0, top.offset)
    if limit == '0' or first > last or (epoch ~= '' and epoch ~= top.epoch) then
        return { position(top), 0, 0, {} }
    end
    local oldest = drop_invalid(log, top)
    if which == 'whole' and first < oldest then
        return { position(top), 0, 0, {} }
    end
    first = math.max(first, oldest)
    if which == 'newest' then
        first = math.max(first, last - limit + 1)
    else
        last = math.min(last, first + limit - 1)
    end
    local page = not is_known_to_exceed(tag, top.epoch, first, last, max_bytes + 0)
        and copy_page(log, first - oldest, last - oldest, max_bytes + 0)
    return { position(top), first, math.max(last - first + 1, 0), page }
end

-- Any further arguments are those of `once`.
function operations.forget(tag, ...)
    local function forget()
        redis.call('DEL', key('log', tag), key('sizes', tag))
        return ''
    end
    if ... then
        return once(forget, ...)
    end
    return forget()
end

-- Removes a position that has had no publication, unless some node has subscribers of the channel.
function operations.forget_blank(tag)
    if redis.call('HGET', key('top', tag), 'offset') == '0' and count_subscribers(channel_topic(tag)) == 0 then
        redis.call('DEL', key('top', tag))
    end
end

-- A former master acknowledged a publication `age` ms ago. Only an epoch that began since is safe.
function operations.distrust(tag, age)
    local top = open(tag)
    if top.epoch ~= fresh_epoch and top.since <= now - age then
        begin_epoch(tag)
    end
end
