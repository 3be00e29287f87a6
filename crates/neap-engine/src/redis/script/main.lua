-- Returns each operation's result or error, and then the replication id and the time if it has read
-- that id. It stops early once the reply is long, and the node sends the rest again.

local results, at = {}, FIRST_OPERATION
while at <= #ARGV and reply_room > 0 do
    local last = at + 1 + ARGV[at + 1]
    local succeeded, result = pcall(operations[ARGV[at]], unpack(ARGV, at + 2, last))
    if not succeeded then
        result = redis.error_reply(type(result) == 'table' and result.err or tostring(result))
    end
    -- Only reads take room, so it is safe to run this one again in a large call.
    if reply_room < 0 and not is_large then
        break
    end
    results[#results + 1] = result or false
    at = last + 1
end
return has_read_replid and { results, replid, now } or { results }
