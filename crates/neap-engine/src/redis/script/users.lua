-- The users and tokens that are kept out, and how fast each user publishes.

-- It exists once anything has been denied. Until then, no login has to ask.
local has_denials_key = key('has-denials', 'all')
-- Each blocked user's `expire_at`, or 0. It serves only to list them.
local blocked_users_key = key('blocked-users', 'all')
-- The time before which tokens are revoked, and when that ends.
local REVOCATION = '>I8I8'

function operations.block_user(user_tag, ttl)
    redis.call('SET', key('blocked', user_tag), '', 'PX', ttl)
end

function operations.unblock_user(user_tag)
    redis.call('DEL', key('blocked', user_tag))
end

-- `kind` is `revoked` for one token, and `revoked-before` for a user's.
function operations.revoke(kind, tag, issued_before, ttl)
    local name, before, ends = key(kind, tag), issued_before + 0, now + ttl
    local stored = redis.call('GET', name)
    if stored then
        local earlier_before, earlier_end = struct.unpack(REVOCATION, stored)
        before, ends = math.max(before, earlier_before), math.max(ends, earlier_end)
    end
    redis.call('SET', name, struct.pack(REVOCATION, before, ends), 'PXAT', ends)
end

function operations.note_denial(user, expire_at)
    redis.call('SET', has_denials_key, '')
    if not user then
        return
    end
    redis.call('HSET', blocked_users_key, user, expire_at)
    -- Each new block removes a few that have ended, which keeps those from piling up.
    local sample = redis.call('HRANDFIELD', blocked_users_key, 4, 'WITHVALUES')
    for index = 1, #sample, 2 do
        if sample[index + 1] ~= '0' and sample[index + 1] * 1000 <= now then
            redis.call('HDEL', blocked_users_key, sample[index])
        end
    end
end

function operations.unlist_blocked_user(user)
    redis.call('HDEL', blocked_users_key, user)
end

-- Returns whether the user is blocked, and the time before which the user's tokens are revoked.
function operations.standing(user_tag)
    local stored = redis.call('GET', key('revoked-before', user_tag))
    return { redis.call('EXISTS', key('blocked', user_tag)), stored and (struct.unpack(REVOCATION, stored)) or 0 }
end

function operations.is_revoked(token)
    return redis.call('EXISTS', key('revoked', token))
end

-- The key holds the microsecond from which a whole burst is allowed again.
function operations.take_rate(tag, namespace, interval)
    local name, micros = key('rate', tag) .. namespace, time[1] * 1000000 + time[2]
    local ends = math.max(tonumber(redis.call('GET', name)) or 0, micros) + interval
    if ends > micros + 1000000 then
        return 0
    end
    begin_writing()
    redis.call('SET', name, ends, 'PX', 1001)
    return 1
end
