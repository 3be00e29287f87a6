-- A node's roster lists its members and devices, so that another node can clear up after it.

local NODE_LEASE = 10 * 1000
local SWEEP_SLICE = 500
local UID_LENGTH = 36

local nodes_key = key('nodes', 'all')
local own_roster = key('roster', own_uid)

-- The hash that has a member's claim. On a Cluster it must be in the channel's slot.
---@param tag string
---@return string
local function claims_key(tag)
    return is_cluster and key('claims', tag) or own_roster
end

---@param name string
---@param client string
local function free_device(name, client)
    if redis.call('HGET', name, 'client') == client then
        redis.call('DEL', name)
    end
end

-- Tells the node of a device's holder to close it, unless the holder outranks the newcomer.
---@param node string
---@param holder string
---@param user string
---@param is_later boolean Whether the holder was accepted later than the newcomer.
---@return boolean has_evicted
local function evict(node, holder, user, is_later)
    local topic = node_topic('node:' .. node)
    -- A node that has died no longer listens, and its connections outrank nobody.
    if is_later and count_subscribers(topic) > 0 then
        return false
    end
    notify(topic, 'R' .. holder .. user)
    return true
end

---@param roster string
---@param field string
---@param is_moving boolean
local function release(roster, field, is_moving)
    local packed = redis.call('HGET', roster, field)
    if not packed then
        return
    end
    redis.call('HDEL', roster, field)
    local claim = cmsgpack.unpack(packed)
    if claim.device then
        free_device(claim.device, claim.client)
    elseif is_moving and claim.identity ~= '' then
        park(claim)
    else
        remove_member(claim)
    end
end

function operations.release(field, is_moving)
    release(own_roster, field, is_moving == '1')
end

---@param tag string
---@param id string
---@param about string
---@param user string
---@param identity string
---@param listed string
---@param announced string `0`, `1` or `user`.
---@param chan_info string The last field of its description.
---@param is_state string Whether the API has set that field.
---@return Member
local function new_member(tag, id, about, user, identity, listed, announced, chan_info, is_state)
    return {
        tag = tag,
        id = id,
        about = about .. chan_info,
        info_length = #about,
        user = user,
        identity = identity,
        listed = listed == '1',
        announced = announced == '1',
        by_user = announced == 'user' or nil,
        state = is_state == '1' and chan_info or nil,
    }
end

function operations.join(field, ...)
    local member = new_member(...)
    local claims = claims_key(member.tag)
    if redis.call('HEXISTS', claims, field) == 0 then
        -- A join that has been announced must get onto the roster, or no leave would follow.
        begin_writing()
        add_member(member)
        redis.call('HSET', claims, field, cmsgpack.pack(member))
    end
end

-- Adds or replaces a member, and tells no subscriber.
---@param field string
---@param ... string
---@return Member
local function put_member(field, ...)
    local member = new_member(...)
    local claims = claims_key(member.tag)
    local packed = redis.call('HGET', claims, field)
    begin_writing()
    if packed then
        ---@type Member
        local former = cmsgpack.unpack(packed)
        inherit(member, former)
        unlist(former)
    end
    list(member)
    redis.call('HSET', claims, field, cmsgpack.pack(member))
    return member
end

function operations.put_member(...)
    put_member(...)
end

-- Like `put_member`, for a member with a new state. Subscribers get its join again.
function operations.change_member(...)
    local member = put_member(...)
    if member.announced or member.by_user then
        announce(member, 'J')
    end
end

---@param user_tag string
---@param device string
---@return boolean
local function is_blocked(user_tag, device)
    local block = key('block', user_tag)
    return redis.call('EXISTS', block, block .. device) > 0
end

function operations.is_blocked(user_tag, device)
    return is_blocked(user_tag, device) and 1 or 0
end

function operations.login(field, user, user_tag, device, client, accepted)
    local name = key('device', user_tag) .. device
    if is_blocked(user_tag, device) then
        return 'blocked'
    elseif device == '' then
        return 'admitted'
    end
    local holder, since, node = unpack(redis.call('HMGET', name, 'client', 'accepted', 'node'))
    if holder and holder ~= client then
        if not evict(node, holder, user, since > accepted) then
            return 'superseded'
        end
        -- A node that has missed this finds its roster short, and logs the holder in again.
        redis.call('HDEL', key('roster', node), holder)
    end
    redis.call('HSET', name, 'client', client, 'accepted', accepted, 'node', own_uid)
    redis.call('HSET', own_roster, field, cmsgpack.pack({ device = name, client = client }))
    return 'admitted'
end

function operations.block(user_tag, device, duration)
    redis.call('SET', key('block', user_tag) .. device, '', 'PX', duration)
end

-- Returns the next cursor, and some fields. Their values could be too large for one reply.
---@param name string
---@param cursor string
---@return table
local function scan_fields(name, cursor)
    local next_cursor, entries = unpack(redis.call('HSCAN', name, cursor, 'COUNT', SWEEP_SLICE))
    local fields = {}
    for index = 1, #entries, 2 do
        fields[#fields + 1] = entries[index]
    end
    return { next_cursor, fields }
end

function operations.roster(cursor)
    return scan_fields(own_roster, cursor)
end

---@return string|nil node Its id and its name.
local function find_dead_node()
    return redis.call('ZRANGEBYSCORE', nodes_key, '-inf', now, 'LIMIT', 0, 1)[1]
end

-- Clears up part of what one dead node has left.
---@return boolean has_more
---@return string|false node Its id and its name, once it is finished.
local function bury_node()
    local dead = find_dead_node()
    if not dead then
        return false, false
    end
    local roster = key('roster', string.sub(dead, 1, UID_LENGTH))
    for _, field in ipairs(redis.call('HRANDFIELD', roster, SWEEP_SLICE)) do
        release(roster, field, false)
    end
    if redis.call('EXISTS', roster) == 1 then
        return true, false
    end
    redis.call('ZREM', nodes_key, dead)
    return true, dead
end

-- Returns whether this node's lease still held, whether more is left to clear up, and the id and
-- the name of a node that has died. On a Cluster, clearing up takes operations of its own.
function operations.beat(name, may_bury)
    local lease = redis.call('ZSCORE', nodes_key, own_uid .. name)
    -- First, so that a Redis that refuses writes is not taken for a dead connection.
    notify(node_topic('node:' .. own_uid), 'B')
    begin_writing()
    redis.call('ZADD', nodes_key, now + NODE_LEASE, own_uid .. name)
    ---@type boolean, string|false
    local has_more, dead = not is_cluster and expire_parked(SWEEP_SLICE), false
    if not is_cluster and may_bury == '1' and not has_more then
        has_more, dead = bury_node()
    end
    return { lease and lease + 0 > now and 1 or 0, has_more and 1 or 0, dead }
end

-- Notes that this node has a feature for one more lease, and returns the live nodes that lack it.
function operations.advertise(feature)
    local name, has_it, lacking = key('feature', 'all') .. feature, {}, {}
    begin_writing()
    for _, uid in ipairs(redis.call('ZRANGEBYSCORE', name, '-inf', now - NODE_LEASE)) do
        redis.call('ZREM', name, uid)
    end
    -- The extra second outlasts the beat that follows, so a node that has died never looks older.
    redis.call('ZADD', name, now + NODE_LEASE + 1000, own_uid)
    redis.call('PEXPIRE', name, 2 * NODE_LEASE)
    for _, uid in ipairs(redis.call('ZRANGEBYSCORE', name, now, '+inf')) do
        has_it[uid] = true
    end
    for _, node in ipairs(redis.call('ZRANGEBYSCORE', nodes_key, now, '+inf')) do
        if not has_it[string.sub(node, 1, UID_LENGTH)] then
            lacking[#lacking + 1] = node
        end
    end
    return lacking
end

-- A successor keeps its predecessor's id and roster, even under another name.
function operations.forget_name(name)
    redis.call('ZREM', nodes_key, own_uid .. name)
end

-- If anything is still on the roster, the lease ends now, and another node clears up.
---@param name string
---@param is_roster_empty boolean
local function end_lease(name, is_roster_empty)
    if is_roster_empty then
        redis.call('ZREM', nodes_key, own_uid .. name)
    else
        redis.call('ZADD', nodes_key, now - 1, own_uid .. name)
    end
end

function operations.retire(name)
    end_lease(name, redis.call('EXISTS', own_roster) == 0)
end
