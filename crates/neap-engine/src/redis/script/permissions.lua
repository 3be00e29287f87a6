-- A script of its own, which fails if the user's ACL lacks something that the other needs.
-- ARGV holds a key and a topic of the engine's, and the stream for events if there is one.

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
    if not redis.acl_check_cmd(unpack(call)) then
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
        demand(command, 'key', ARGV[1], count)
    end
end
demand('publish', 'channel', ARGV[2], 2)
for _, command in ipairs({ 'subscribe', 'unsubscribe', 'pubsub|numsub' }) do
    demand(command, 'channel', ARGV[2], 1)
end
if ARGV[3] then
    demand('xadd', 'key', ARGV[3], 4)
end
