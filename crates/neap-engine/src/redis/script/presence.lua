-- A channel's members. One whom a drain has sent away stays parked for its next connection.

local PARKING_TIME = 10 * 1000
local MEMBERS_SLICE = 32

-- The parked members, by when their time is up. On a Cluster it has only notes of where they are.
local parked_key = key('parked', 'all')

---@class Member
---@field tag string
---@field id string The client's id and the rest of its description: together they are one message.
---@field about string
---@field user string
---@field identity string Its user and device. Empty if anonymous.
---@field listed boolean
---@field announced boolean

---@param member Member
---@return string
local function parking_place(member)
    return key('parked', member.tag) .. member.identity
end

---@param member Member
local function list(member)
    if member.listed and redis.call('HSET', key('members', member.tag), member.id, member.about) == 1 then
        redis.call('HINCRBY', key('users', member.tag), member.user, 1)
    end
end

---@param member Member
---@param change string
local function announce(member, change)
    if member.announced then
        notify(channel_topic(member.tag), change .. member.id .. member.about)
    end
end

---@param member Member
local function unlist(member)
    local users = key('users', member.tag)
    if redis.call('HDEL', key('members', member.tag), member.id) == 1
        and redis.call('HINCRBY', users, member.user, -1) <= 0
    then
        redis.call('HDEL', users, member.user)
    end
end

---@param member Member
local function remove_member(member)
    unlist(member)
    announce(member, 'L')
end

-- It takes the place, and the id, of a parked member of the same identity.
---@param member Member
local function add_member(member)
    local parked = member.identity ~= '' and redis.call('LPOP', parking_place(member))
    if parked then
        if not is_cluster then
            redis.call('ZREM', parked_key, parked)
        end
        ---@type Member
        local former = cmsgpack.unpack(parked)
        if former.listed == member.listed and former.announced == member.announced then
            member.id = former.id
            list(member)
            return
        end
        remove_member(former)
    end
    list(member)
    announce(member, 'J')
end

---@param member Member
local function park(member)
    local packed = cmsgpack.pack(member)
    redis.call('RPUSH', parking_place(member), packed)
    if not is_cluster then
        redis.call('ZADD', parked_key, now + PARKING_TIME, packed)
    end
end

---@param limit integer
---@return boolean has_more
local function expire_parked(limit)
    local overdue = redis.call('ZRANGEBYSCORE', parked_key, '-inf', now, 'LIMIT', 0, limit)
    for _, packed in ipairs(overdue) do
        local member = cmsgpack.unpack(packed)
        redis.call('ZREM', parked_key, packed)
        redis.call('LREM', parking_place(member), 1, packed)
        remove_member(member)
    end
    return #overdue == limit
end

-- Returns the next cursor, and a page of ids and descriptions in turn. Returns false if there are
-- more than `limit` members, or if the page alone takes more than `max_bytes`.
function operations.members(tag, cursor, limit, max_bytes)
    local members, page, bytes = key('members', tag), {}, 0
    if redis.call('HLEN', members) > limit + 0 then
        return false
    end
    repeat
        local scanned = redis.call('HSCAN', members, cursor, 'COUNT', MEMBERS_SLICE)
        cursor = scanned[1]
        for _, text in ipairs(scanned[2]) do
            page[#page + 1], bytes = text, bytes + #text
        end
    until cursor == '0' or bytes > math.min(PAGE_BYTES, max_bytes + 0)
    reply_room = reply_room - bytes
    return bytes <= max_bytes + 0 and { cursor, page }
end

function operations.count(tag)
    return { redis.call('HLEN', key('members', tag)), redis.call('HLEN', key('users', tag)) }
end
