-- The steps that only a Cluster needs. Each touches the keys of one hash tag, and is safe to repeat.

local SIGHTINGS_LEASE = 30 * 24 * 60 * 60 * 1000

function operations.swap_sightings(master, sightings)
    return redis.call('SET', key('sightings', master), sightings, 'PX', SIGHTINGS_LEASE, 'GET')
end

-- Takes masters and their first sightings in turn, each of which begins with its time. Returns all
-- that are stored. With `live`, it forgets a former master once every older position has expired.
function operations.merge_first_sightings(live, ...)
    local name, sent, kept = key('first-sightings', 'all'), { ... }, {}
    for index = 1, #sent, 2 do
        local known = redis.call('HGET', name, sent[index])
        if not known or struct.unpack('>I8', sent[index + 1]) < struct.unpack('>I8', known) then
            redis.call('HSET', name, sent[index], sent[index + 1])
        end
    end
    local stored = redis.call('HGETALL', name)
    for index = 1, #stored, 2 do
        local master, sighting = stored[index], stored[index + 1]
        local is_gone = live ~= '' and not string.find(live, master, 1, true)
        if is_gone and struct.unpack('>I8', sighting) + POSITION_LEASE < now then
            redis.call('HDEL', name, master)
        else
            kept[#kept + 1], kept[#kept + 2] = master, sighting
        end
    end
    return kept
end

function operations.add_entry(uid, entry)
    redis.call('HSET', key('roster', uid), entry, '')
end

function operations.remove_entries(uid, ...)
    redis.call('HDEL', key('roster', uid), ...)
end

function operations.sample_roster(uid)
    return redis.call('HRANDFIELD', key('roster', uid), SWEEP_SLICE)
end

-- With an identity, the member is parked.
function operations.remove_claim(tag, identity, field)
    release(claims_key(tag), field, identity ~= '')
end

function operations.note_parked(note)
    redis.call('ZADD', parked_key, now + PARKING_TIME, note)
end

function operations.unpark(tag, identity)
    local place = key('parked', tag) .. identity
    for _, packed in ipairs(redis.call('LRANGE', place, 0, -1)) do
        remove_member(cmsgpack.unpack(packed))
    end
    redis.call('DEL', place)
end

-- The note stays if it has been renewed for another member.
function operations.forget_parked(note)
    if (tonumber(redis.call('ZSCORE', parked_key, note)) or 0) <= now then
        redis.call('ZREM', parked_key, note)
    end
end

-- Returns `admitted` or `blocked`. If a client other than `evicted` has the device, it changes
-- nothing, and returns that client, when it was accepted, and its node.
function operations.take_device(user_tag, device, client, accepted, evicted)
    local name = key('device', user_tag) .. device
    local holder = device ~= '' and redis.call('HMGET', name, 'client', 'accepted', 'node') or {}
    if holder[1] == client then
        return { 'admitted' }
    elseif is_blocked(user_tag, device) then
        return { 'blocked' }
    elseif holder[1] and holder[1] ~= evicted then
        return holder
    elseif device ~= '' then
        redis.call('HSET', name, 'client', client, 'accepted', accepted, 'node', own_uid)
    end
    return { 'admitted' }
end

function operations.free_device(user_tag, device, client)
    free_device(key('device', user_tag) .. device, client)
end

function operations.evict(node, holder, user, is_later)
    return evict(node, holder, user, is_later == '1') and 1 or 0
end

-- Returns some notes of parked members whose time is up, and a node whose lease has run out.
function operations.overdue(may_bury)
    local notes = redis.call('ZRANGEBYSCORE', parked_key, '-inf', now, 'LIMIT', 0, SWEEP_SLICE)
    return { notes, may_bury == '1' and find_dead_node() or false }
end

-- Returns 1 to the one caller that removes the node. A node that has come back while its roster was
-- being cleared loses its lease, which makes it enter all of its claims again.
function operations.forget_node(node, is_cleared)
    local lease = tonumber(redis.call('ZSCORE', nodes_key, node))
    if not lease or (lease <= now and is_cleared ~= '1') then
        return 0
    end
    redis.call('ZREM', nodes_key, node)
    return lease <= now and 1 or 0
end

function operations.end_lease(name, is_roster_empty)
    end_lease(name, is_roster_empty == '1')
end
