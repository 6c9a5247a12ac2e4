-- Carries out one step for each key, atomically. `wire.rs` describes the argument and the reply.

-- Action 1 takes, and like the next two asks first whether the cost fits.
local BOOK, SHADOW, CHARGE, SHORTFALL, REFUND, RESET = 2, 3, 4, 5, 6, 7
local STEP_BYTES = 12 * 8
-- Keys made on a caller's clock outlive it by this much, since it may stand still.
local INJECTED_SLACK_SECONDS = 3600

local peeks, lease_divisor, injected, now, from = unpack_from('<I8I8I8I8', ARGV[1])
local time, skew = call('TIME'), 0
if injected == 1 then
  skew = time[1] - floor(now / 1e6) + INJECTED_SLACK_SECONDS
else
  now = time[1] * 1e6 + time[2]
end

local records, steps, allowed = {}, {}, peeks == 0
for index, key in ipairs(KEYS) do
  local action, kind, capacity, rule_scale, token_high, token_low, birth, cost, lease, at, high, low =
    unpack_from('<I8I8I8I8I8I8I8I8I8I8I8I8', ARGV[1], from + (index - 1) * STEP_BYTES)
  local step = {
    action = action, books = action == BOOK, kind = kind, capacity = capacity, scale = rule_scale,
    token_high = token_high, token_low = token_low, birth = birth, cost = cost, lease = lease,
    at = at, high = high, low = low,
  }
  steps[index] = step
  if action == RESET then
    call('UNLINK', key)
  else
    local record = records[key] or load_record(key, now)
    records[key] = record
    if action == REFUND then
      give_back(record, step)
    else
      step.account = action == SHORTFALL and record[1] or account_for(record, step, now)
    end
    if action <= SHADOW then
      -- A key named twice is charged twice.
      local account, total = step.account, record.claimed + cost
      step.fits = cost == 0 or (total <= capacity and account.meter.fits(account, total, step))
      local first, second, third, listed = account.meter.view(account, total)
      listed = listed or ''
      step.view = pack('<I8I8I8I8I8I8', account.birth, record.claimed, first, second, third,
        #listed / 16) .. listed
      if step.fits then
        record.claimed = total
      elseif action ~= SHADOW then
        allowed = false
      end
    end
  end
end

local reply = pack('<I8', now)
for index, step in ipairs(steps) do
  local record, account, taken = records[KEYS[index]], step.account, 0
  if (step.action == CHARGE or step.action == SHORTFALL) and account.capacity > 0 then
    taken = step.cost
  elseif allowed and step.fits then
    taken = step.cost
    if step.lease > 0 and record.claimed == taken then
      -- Leases shrink as the allowance runs out, so that little is stranded on idle servers.
      local spare = floor((account.meter.room(account) - taken) / lease_divisor)
      taken = taken + max(min(step.lease, spare), 0)
    end
  end
  if taken > 0 then
    take(record, account, taken, step.books)
  end
  if step.view then
    reply = reply .. pack('<I8', taken) .. step.view
  end
end

for _, key in ipairs(KEYS) do
  local record = records[key]
  if record and record.changed then
    record.changed = false
    save_record(record, now, skew)
  end
end
return reply
