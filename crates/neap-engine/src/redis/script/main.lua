-- Returns the replication id, and each operation's result or error. It stops early once the
-- reply is long, and the node sends the rest again.

local results, at = {}, FIRST_OPERATION
while at <= #ARGV and reply_room > 0 do
    local last = at + 1 + ARGV[at + 1]
    local succeeded, result = pcall(operations[ARGV[at]], unpack(ARGV, at + 2, last))
    if not succeeded then
        result = redis.error_reply(type(result) == 'table' and result.err or tostring(result))
    end
    results[#results + 1] = result or false
    at = last + 1
end
return { replid, results }
