-- The sizes of a channel's larger publications, by which too large a read is refused unread.
--
-- The list has one record for each such publication, with running totals. Older nodes neither write
-- nor trim it, so a record names its epoch and offset, and a sum is only a lower bound.

-- The epoch, the offset, and the totals before and after the publication.
local SIZE_RECORD = '>c8I8I8I8'

-- The most that a history's publications without a record take together.
local UNRECORDED_BYTES = 256 * 1024

---@param sizes string
---@param epoch string
---@return integer|nil total It is nil if the list is empty, or is about another epoch.
local function recorded_total(sizes, epoch)
    local newest = redis.call('LINDEX', sizes, -1)
    if newest then
        local its_epoch, _, _, total = struct.unpack(SIZE_RECORD, newest)
        return its_epoch == epoch and total or nil
    end
end

---@param tag string
---@param epoch string
---@param offset integer
---@param bytes integer
---@param history_size integer
---@param ttl string
local function record_size(tag, epoch, offset, bytes, history_size, ttl)
    if bytes * history_size <= UNRECORDED_BYTES then
        return
    end
    local sizes = key('sizes', tag)
    local total = recorded_total(sizes, epoch)
    if not total then
        redis.call('DEL', sizes)
        total = 0
    end
    if redis.call('RPUSH', sizes, struct.pack(SIZE_RECORD, epoch, offset, total, total + bytes)) > history_size then
        redis.call('LTRIM', sizes, -history_size, '-1')
    end
    redis.call('PEXPIRE', sizes, ttl)
end

-- Whether the records show that the offsets from `first` to `last` take more than `max_bytes`.
---@param tag string
---@param epoch string
---@param first integer
---@param last integer
---@param max_bytes integer
---@return boolean
local function is_known_to_exceed(tag, epoch, first, last, max_bytes)
    local sizes = key('sizes', tag)
    local total = recorded_total(sizes, epoch)
    if not total or total <= max_bytes then
        return false
    end
    -- A binary search for the first record at or above `offset`.
    local function total_before(offset)
        local low, high, found = 0, redis.call('LLEN', sizes), total
        while low < high do
            local middle = math.floor((low + high) / 2)
            local _, its_offset, before = struct.unpack(SIZE_RECORD, redis.call('LINDEX', sizes, middle))
            if its_offset < offset then
                low = middle + 1
            else
                high, found = middle, before
            end
        end
        return found
    end
    return total_before(last + 1) - total_before(first) > max_bytes
end
