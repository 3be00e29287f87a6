-- The files of this directory are joined into one script, which runs a batch of operations.
-- ARGV holds the five values below, and then for each operation its name, a count and its arguments.

local key_prefix, topic_prefix, own_uid = ARGV[1], ARGV[2], ARGV[3]
-- Random, and new with every batch.
local fresh_epoch = ARGV[4]
local blank_lease = ARGV[5]
local FIRST_OPERATION = 6

---@type string
local replication = redis.call('INFO', 'replication')
if not string.find(replication, 'role:master', 1, true) then
    return redis.error_reply('READONLY this server is a replica')
end
-- It changes with every restart and failover, which is whenever writes may have been lost.
local replid = string.match(replication, 'master_replid:(%x+)')

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Redis closes a subscriber's connection when 32 MB wait for it, replies included.
local reply_room = 4 * 1024 * 1024
-- So a long result is returned in pages of about this size.
local PAGE_BYTES = 1024 * 1024

-- Redis looks at `maxmemory` only until a script's first write. This write changes nothing.
local trial = redis.pcall('SET', key_prefix .. 'trial:{all}', '', 'XX')
local write_refusal = type(trial) == 'table' and trial.err and trial

-- For what makes Redis grow without end. The rest goes on, so that memory can come free.
local function demand_room()
    if write_refusal then
        error(write_refusal)
    end
end

---@type table<string, fun(...: string): any>
local operations = {}

---@param kind string
---@param tag string Has no braces.
---@return string
local function key(kind, tag)
    return key_prefix .. kind .. ':{' .. tag .. '}'
end

---@param topic string
---@param message string
---@return integer receivers
local function notify(topic, message)
    return redis.call('PUBLISH', topic_prefix .. topic, message)
end

operations.notify = notify

-- Unlike PUBLISH, it does not count those who watch a pattern.
---@param topic string
---@return integer
local function count_subscribers(topic)
    return redis.call('PUBSUB', 'NUMSUB', topic_prefix .. topic)[2]
end

-- Removes nothing. A Redis that is full allows that, and then the rest of the script's writes; one
-- that lacks replicas, or cannot save, does not.
local function begin_writing()
    redis.call('ZREM', key('trial', 'all'), '')
end

operations.begin_writing = begin_writing

-- Its answer shows that all before it has been done.
function operations.nothing() end
