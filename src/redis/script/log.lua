-- The sliding log. Each entry is a field of the hash, named by its number, and holds its time and
-- the running total of cost, so any cost is one entry and any question is a binary search.
--
-- Entries `swept` up to `head` have expired and are yet to be deleted; `head` up to `tail` are live.

local function log_meter()
  local FORMAT = '<I7I6I6I6I6I6I7'
  local ENTRY = '<I7I6'
  local TOTALS_WRAP_AT = 2 ^ 48
  -- Bounds the work of one call.
  local SWEEP = 128
  -- How many entries a denial lists, for the caller to answer larger costs from.
  local LISTED = 16
  local meter = {}

  local function field(self, number)
    return pack('<I4I6', self.birth, number)
  end

  -- An entry's time, and the live cost up to and including it.
  local function entry(self, number)
    local time, total = unpack_from(ENTRY, call('HGET', self.key, field(self, number)))
    return time, (total - self.base) % TOTALS_WRAP_AT
  end

  local function put(self, number, time, live)
    call('HSET', self.key, field(self, number), pack(ENTRY, time, (self.base + live) % TOTALS_WRAP_AT))
  end

  -- The first live entry for which `holds`, or `tail`. The search widens from the oldest.
  local function first_where(self, holds)
    local low, high, stride = self.head, self.tail, 1
    while low < high do
      local probe = min(low + stride - 1, floor((low + high) / 2))
      if holds(entry(self, probe)) then
        high = probe
      else
        low, stride = probe + 1, stride * 2
      end
    end
    return low
  end

  local function expire(self, head, cost)
    self.head, self.base, self.live = head, (self.base + cost) % TOTALS_WRAP_AT, self.live - cost
  end

  function meter.start(self, rule)
    self.period, self.swept, self.head, self.tail = rule.scale, 0, 0, 0
    self.base, self.live, self.newest = 0, 0, 0
  end

  function meter.read(self, bytes, from)
    self.period, self.swept, self.head, self.tail, self.base, self.live, self.newest, from =
      unpack_from(FORMAT, bytes, from)
    return from
  end

  local function sweep(self)
    local fields = {}
    while self.swept < self.head and #fields < SWEEP do
      fields[#fields + 1] = field(self, self.swept)
      self.swept = self.swept + 1
    end
    if #fields > 0 then
      call('HDEL', self.key, unpack(fields))
    end
  end

  function meter.write(self)
    sweep(self)
    return pack(FORMAT, self.period, self.swept, self.head, self.tail, self.base, self.live,
      self.newest)
  end

  -- Deletes some entries of a log that no rule needs. Until it says that all are gone, the log
  -- stays, with a period that no rule has and no room for charges.
  function meter.discard(self)
    expire(self, self.tail, self.live)
    self.period, self.capacity = 0, 0
    sweep(self)
    return self.swept == self.tail
  end

  function meter.serves(self, rule)
    return self.period == rule.scale
  end

  function meter.advance(self, now)
    self.at = max(now, self.newest)
    local cutoff = self.at - self.period
    if self.newest <= cutoff then
      return expire(self, self.tail, self.live)
    end
    local head = first_where(self, function(time) return time > cutoff end)
    if head > self.head then
      expire(self, head, select(2, entry(self, head - 1)))
    end
  end

  function meter.rested_at(self)
    return self.live > 0 and self.newest + self.period or self.at
  end

  function meter.used(self)
    return self.live
  end

  function meter.fits(self, cost)
    return self.live + cost <= self.capacity
  end

  function meter.add(self, cost)
    cost = min(cost, MAX_USED - self.live)
    if cost > 0 then
      -- Costs of one instant share an entry, so times are unique.
      if self.live == 0 or self.newest < self.at then
        self.tail = self.tail + 1
      end
      self.live, self.newest = self.live + cost, self.at
      put(self, self.tail - 1, self.at, self.live)
    end
  end

  function meter.give_back(self, cost, step)
    local number = first_where(self, function(time) return time >= step.at end)
    if number == self.tail or entry(self, number) ~= step.at then
      return
    end
    local before = number > self.head and select(2, entry(self, number - 1)) or 0
    cost = min(cost, select(2, entry(self, number)) - before)
    -- Only differences of totals matter, so it is enough to rewrite the shorter side.
    local older_side = number - self.head < self.tail - number
    for other = older_side and self.head or number, (older_side and number or self.tail) - 1 do
      local time, live = entry(self, other)
      put(self, other, time, older_side and live + cost or live - cost)
    end
    expire(self, self.head, older_side and cost or 0)
    self.live = self.live - (older_side and 0 or cost)

    -- An emptied entry must not stay the newest, which says when the log is as good as new.
    while self.tail > self.head do
      local time, live = 0, 0
      if self.tail - 1 > self.head then
        time, live = entry(self, self.tail - 2)
      end
      if live < self.live then
        break
      end
      self.tail, self.newest = self.tail - 1, time
      call('HDEL', self.key, field(self, self.tail))
    end
  end

  -- If `cost` does not fit, it lists entries from the one whose expiry makes room for it.
  function meter.view(self, cost)
    local excess, listed = self.live + cost - self.capacity, {}
    if excess > 0 and cost <= self.capacity then
      local first = first_where(self, function(_, live) return live >= excess end)
      for number = first, min(first + LISTED, self.tail) - 1 do
        listed[#listed + 1] = pack('<I8I8', entry(self, number))
      end
    end
    return self.at, self.newest, self.live, table.concat(listed)
  end

  return meter
end
