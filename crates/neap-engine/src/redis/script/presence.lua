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
---@field by_user? true It is announced only as its user's first join or last leave. `announced` is false then.
---@field state? string What the API has put in place of its `chan_info`. `about` ends with it.
---@field info_length? integer The length of `about` before its `chan_info`.

---@param member Member
---@return string
local function parking_place(member)
    return key('parked', member.tag) .. member.identity
end

-- The sorted sets `listed` and `by-user` hold members' ids under this number, which stands for a user.
---@param user string
---@return number
local function user_score(user)
    return tonumber(string.sub(redis.sha1hex(user), 1, 13), 16)
end

---@param name string
---@param user string
---@param limit integer
---@return string[]
local function ids_of_user(name, user, limit)
    local score = user_score(user)
    return redis.call('ZRANGEBYSCORE', name, score, score, 'LIMIT', 0, limit)
end

-- In `by-user`, this comes before the id of a member who is not listed. No id begins with it.
local UNLISTED = '\0'

---@param member Member
---@return string
local function by_user_entry(member)
    return member.listed and member.id or UNLISTED .. member.id
end

-- Whether `by-user` has any id of the member's user. An older node leaves ids behind in it, which
-- can be told only for those who were listed.
---@param member Member
---@return boolean
local function has_user(member)
    local by_user = key('by-user', member.tag)
    repeat
        local id = ids_of_user(by_user, member.user, 1)[1]
        if id and (string.sub(id, 1, 1) == UNLISTED or redis.call('HEXISTS', key('members', member.tag), id) == 1) then
            return true
        end
    until not id or redis.call('ZREM', by_user, id) == 0
    return false
end

---@param member Member
---@return boolean is_news Whether subscribers are to be told of its join.
local function list(member)
    if member.listed then
        if redis.call('HSET', key('members', member.tag), member.id, member.about) == 1 then
            redis.call('HINCRBY', key('users', member.tag), member.user, 1)
        end
        redis.call('ZADD', key('listed', member.tag), user_score(member.user), member.id)
    end
    if not member.by_user then
        return member.announced
    end
    local is_first = not has_user(member)
    redis.call('ZADD', key('by-user', member.tag), user_score(member.user), by_user_entry(member))
    return is_first
end

---@param member Member
---@return boolean is_news Whether subscribers are to be told of its leave.
local function unlist(member)
    local members, users, listed = key('members', member.tag), key('users', member.tag), key('listed', member.tag)
    if redis.call('HDEL', members, member.id) == 1 then
        if redis.call('HINCRBY', users, member.user, -1) <= 0 then
            redis.call('HDEL', users, member.user)
        end
        redis.call('ZREM', listed, member.id)
        -- An older node leaves the ids behind when it clears up after a dead one.
        if redis.call('EXISTS', members) == 0 then
            redis.call('DEL', listed)
        end
    end
    if not member.by_user then
        return member.announced
    end
    return redis.call('ZREM', key('by-user', member.tag), by_user_entry(member)) == 1 and not has_user(member)
end

---@param member Member
---@param change string
local function announce(member, change)
    notify(channel_topic(member.tag), change .. member.id .. member.about)
end

---@param member Member
local function remove_member(member)
    if unlist(member) then
        announce(member, 'L')
    end
end

-- Gives `member` the id of the one whose place it takes, and that one's state unless it has its own.
---@param member Member
---@param former Member
local function inherit(member, former)
    member.id = former.id
    if former.state and not member.state then
        member.state, member.about = former.state, string.sub(member.about, 1, member.info_length) .. former.state
    end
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
        local is_announced_alike = former.announced == member.announced and former.by_user == member.by_user
        if former.listed == member.listed and is_announced_alike then
            inherit(member, former)
            list(member)
            return
        end
        remove_member(former)
    end
    if list(member) then
        announce(member, 'J')
    end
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

-- How many of a user's ids are tried, since some may have been left behind.
local USER_CANDIDATES = 8

-- Returns one member of each user, or an empty text if only older nodes have listed any.
function operations.members_of_users(tag, ...)
    local found = {}
    for index, user in ipairs({ ... }) do
        found[index] = ''
        for _, id in ipairs(ids_of_user(key('listed', tag), user, USER_CANDIDATES)) do
            local about = redis.call('HGET', key('members', tag), id)
            if about then
                found[index] = id .. about
                break
            end
        end
        reply_room = reply_room - #found[index]
    end
    return found
end

-- Reads on in a hash until it has more than `limit` entries, or a page, beyond the first chunk.
-- Returns whether it has reached the end, and each chunk with the cursors before and after it.
function operations.scan(kind, tag, cursor, limit)
    local name, chunks, count, bytes = key(kind, tag), {}, 0, 0
    repeat
        local next_cursor, entries = unpack(redis.call('HSCAN', name, cursor, 'COUNT', 1))
        if #entries > 0 then
            local size = #table.concat(entries)
            reply_room = reply_room - size
            if #chunks > 0 then
                count, bytes = count + #entries / 2, bytes + size
            end
            chunks[#chunks + 1] = { cursor, next_cursor, entries }
        end
        cursor = next_cursor
    until cursor == '0' or count > limit + 0 or bytes > PAGE_BYTES
    return { cursor == '0' and 1 or 0, chunks }
end
