-- What Redis holds for one key under one rule name.
--
-- A record has an account for each version of the rule that is in use, the one last asked for
-- first. A new version starts from that one's use, as in memory. From then on a cost is judged by
-- the caller's version and booked in all, so servers that disagree on the rule gain nothing by
-- taking turns, and each one's waits stay exact.

local ACCOUNTS_FIELD = 'a'
local HEADER = '<BI5I4I5'
local MAX_ACCOUNTS = 4
-- A version that nobody asks for is kept this long, or until its own use has aged away.
local KEPT_SECONDS = 15 * 60

local BUCKET, QUEUE, FIXED, COUNTER = 1, 2, 3, 4
local meters = {}

-- Made on demand, as a script builds all its functions anew on every call.
local function meter_for(kind)
  local meter = meters[kind]
  if not meter then
    if kind == BUCKET or kind == QUEUE then
      meter = bucket_meter(kind == QUEUE)
    elseif kind == FIXED or kind == COUNTER then
      meter = window_meter(kind == COUNTER)
    else
      meter = log_meter()
    end
    meters[kind] = meter
  end
  return meter
end

-- The first whole second that is safely after an instant.
local function second_after(time)
  return floor((time + 1000) / 1e6) + 1
end

local function is_kept(account, position, now)
  return position == 1 or account.kept_until * 1e6 > now
end

local function load_record(key, now)
  local record = { key = key, expires = 0, claimed = 0 }
  local bytes = call('HGET', key, ACCOUNTS_FIELD)
  if bytes then
    local from
    record.expires, from = unpack_from('<I5', bytes)
    while from <= #bytes do
      local kind, capacity, birth, kept_until, state = unpack_from(HEADER, bytes, from)
      local meter = meter_for(kind)
      local account = {
        key = key, kind = kind, meter = meter, capacity = capacity, birth = birth,
        kept_until = kept_until, at = 0,
      }
      from = meter.read(account, bytes, state)
      meter.advance(account, now)
      record[#record + 1] = account
    end
  end
  return record
end

-- `skew` is what turns a second of the caller's clock into one of the server's.
local function save_record(record, now, skew)
  local bytes, expires = '', record.expires
  for position, account in ipairs(record) do
    local meter = account.meter
    local needed = position <= MAX_ACCOUNTS and is_kept(account, position, now)
    if needed or (meter.discard and not meter.discard(account)) then
      bytes = bytes .. pack(HEADER, account.kind, account.capacity, account.birth, account.kept_until)
        .. meter.write(account)
    end
    if needed then
      expires = max(expires, second_after(meter.rested_at(account)))
    end
  end
  call('HSET', record.key, ACCOUNTS_FIELD, pack('<I5', expires) .. bytes)
  if expires > record.expires then
    call('EXPIREAT', record.key, expires + skew)
  end
end

local function open_account(record, rule, now)
  local meter = meter_for(rule.kind)
  local account = {
    key = record.key, kind = rule.kind, meter = meter, capacity = rule.capacity,
    birth = rule.birth, kept_until = 0, at = 0,
  }
  meter.start(account, rule)
  meter.advance(account, now)
  local latest = record[1]
  local used = latest and latest.meter.used(latest) or 0
  if used > 0 and meter.pour and latest.meter.pour then
    -- Reservations made under the old rule can still be refunded if nothing was cut off.
    if meter.pour(account, latest) then
      account.birth = latest.birth
    end
  elseif used > 0 then
    meter.add(account, min(used, account.capacity))
  end
  return account
end

-- The account for `rule`, moved to the front.
local function account_for(record, rule, now)
  local latest, account = record[1], nil
  for position, other in ipairs(record) do
    if other.kind == rule.kind and other.meter.serves(other, rule) and is_kept(other, position, now) then
      -- A window whose limit alone has changed keeps its history.
      other.capacity = rule.capacity
      if position == 1 then
        return other
      end
      account = table.remove(record, position)
      break
    end
  end
  table.insert(record, 1, account or open_account(record, rule, now))
  if latest then
    latest.kept_until = max(second_after(now) + KEPT_SECONDS, second_after(latest.meter.rested_at(latest)))
    -- Even a denial saves the change, or its wait would count from a state that is not there.
    record.changed = true
  end
  return record[1]
end

-- Other versions go into debt by at most their capacity, so that a key that comes back from a
-- generous tier is not locked out for long.
local function take(record, account, cost, books)
  for _, other in ipairs(record) do
    local meter = other.meter
    if other == account then
      meter.add(other, cost, books)
    else
      meter.add(other, max(min(cost, 2 * other.capacity - meter.used(other)), 0))
    end
  end
  record.changed = true
end

local function give_back(record, step)
  for _, account in ipairs(record) do
    if account.birth == step.birth then
      account.meter.give_back(account, step.cost, step)
      record.changed = true
    end
  end
end
