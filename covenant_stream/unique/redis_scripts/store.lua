-- Put in front of both scripts: how claims are kept. docs/stored-formats.md sets out the layout.
-- KEYS[1] is the namespace's state, and the start of the name of every other key.

local CLAIM, CLAIM_SIZE, ID_SIZE = '<i4I8I6I6I6I6', 36, 16
local CONFIRMED = 0

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local state, prefix = KEYS[1], KEYS[1] .. ':'
local token, lease = tonumber(ARGV[1]), tonumber(ARGV[2])

local function pack_claim(c)
  return struct.pack(CLAIM, c.partition, c.offset, c.time, c.expires, c.reserved, c.token)
end

local function unpack_claim(data, at)
  local partition, offset, time, expires, reserved, holder = struct.unpack(CLAIM, data, at)
  return {partition = partition, offset = offset, time = time, expires = expires, reserved = reserved, token = holder}
end

local function same_record(a, b)
  return a.offset == b.offset and a.partition == b.partition
end

-- Nothing is written before save(), so a script that returns early leaves no trace.
local loaded, changed = {}, {}

local function claims_of(id)
  local claims = loaded[id]
  if not claims then
    claims = {}
    local data = redis.call('GET', prefix .. id) or ''
    for at = 1, #data, CLAIM_SIZE do
      local claim = unpack_claim(data, at)
      if claim.expires > now then claims[#claims + 1] = claim end
    end
    loaded[id] = claims
  end
  return claims
end

local function add(id, claim)
  table.insert(claims_of(id), claim)
  changed[id] = true
end

local function remove(id, unwanted)
  local claims, kept = claims_of(id), {}
  for _, claim in ipairs(claims) do
    if not unwanted(claim) then kept[#kept + 1] = claim end
  end
  if #kept == #claims then return false end
  loaded[id], changed[id] = kept, true
  return true
end

local function save()
  for id in pairs(changed) do
    local packed, expires = {}, 0
    for i, claim in ipairs(loaded[id]) do
      packed[i], expires = pack_claim(claim), math.max(expires, claim.expires)
    end
    if #packed == 0 then
      redis.call('DEL', prefix .. id)
    else
      redis.call('SET', prefix .. id, table.concat(packed), 'PX', string.format('%d', expires - now))
    end
  end
end
