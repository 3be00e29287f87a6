-- A script of its own, which fails if the server or the user's ACL lacks something that neap needs.

local needs_cluster, any_key, any_topic, events_stream = ARGV[1] == '1', ARGV[2], ARGV[3], ARGV[4]

if not redis.acl_check_cmd then
    return redis.error_reply('ERR neap needs Redis 7.0 or later, or Valkey')
end

---@param words string A command, and its subcommand after a bar.
---@param kind string
---@param subject string
---@param count integer Of arguments. Newer servers check it.
local function demand(words, kind, subject, count)
    local call = {}
    for word in string.gmatch(words, '%l+') do
        call[#call + 1] = word
    end
    for _ = 1, count do
        call[#call + 1] = subject
    end
    local exists, is_allowed = pcall(redis.acl_check_cmd, unpack(call))
    if not exists then
        error({ err = 'ERR the server lacks the command ' .. words })
    elseif not is_allowed then
        error({ err = 'NOPERM the user may not run ' .. words .. ' on the ' .. kind .. ' ' .. subject })
    end
end

local KEY_COMMANDS = {
    'get del exists hgetall hlen hrandfield lpop llen',
    'set pexpire hget hmget hdel hexists hscan rpush lindex zrem zscore',
    'hset hincrby lrange lrem ltrim zadd zrangebyscore',
}

demand('info', 'server', 'itself', 0)
demand('time', 'server', 'itself', 0)
for count, commands in ipairs(KEY_COMMANDS) do
    for command in string.gmatch(commands, '%l+') do
        demand(command, 'key', any_key, count)
    end
end
demand('publish', 'channel', any_topic, 2)
demand('subscribe', 'channel', any_topic, 1)
if needs_cluster then
    demand('spublish', 'channel', any_topic, 2)
    for command in string.gmatch('ssubscribe sunsubscribe pubsub|shardnumsub', '%S+') do
        demand(command, 'channel', any_topic, 1)
    end
    demand('cluster|nodes', 'server', 'itself', 0)
    demand('asking', 'server', 'itself', 0)
    demand('client|reply', 'server', 'itself', 1)
else
    demand('unsubscribe', 'channel', any_topic, 1)
    demand('pubsub|numsub', 'channel', any_topic, 1)
end
if events_stream then
    demand('xadd', 'key', events_stream, 4)
end
