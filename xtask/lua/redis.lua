---@meta
-- What Redis gives a script, for the type checker.

---@type string[]
ARGV = {}

---@type string[]
KEYS = {}

---@class Redis
---@field acl_check_cmd fun(command: string, ...: string): boolean
---@field call fun(command: string, ...: string|number): any
---@field pcall fun(command: string, ...: string|number): any
---@field error_reply fun(message: string): table
---@field sha1hex fun(text: string): string
redis = {}

---@class Struct
---@field pack fun(format: string, ...: number|string): string
---@field unpack fun(format: string, bytes: string): any, ...
struct = {}

---@class MessagePack
---@field pack fun(value: table): string
---@field unpack fun(bytes: string): table
cmsgpack = {}
