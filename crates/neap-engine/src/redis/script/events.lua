-- Events for a backend that consumes a stream.

-- About as many as the stream keeps.
local MAX_EVENTS = 1000000

function operations.record(stream, ...)
    demand_room()
    for _, event in ipairs({ ... }) do
        redis.call('XADD', stream, 'MAXLEN', '~', MAX_EVENTS, '*', 'event', event)
    end
end
