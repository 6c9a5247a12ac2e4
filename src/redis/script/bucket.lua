-- The token bucket, the leaky meter and the leaky queue: one level that drains.
--
-- The units are those of the in-process bucket. `base` of them drain in a microsecond, and every
-- amount is split by it, so its high part is the microseconds that it takes to drain.

local function bucket_meter(is_queue)
  local FORMAT = '<I7I7I7I7I7I7B'
  local meter = {}

  local function sum(self, high, low, more_high, more_low)
    high, low = high + more_high, low + more_low
    if low >= self.base then
      return high + 1, low - self.base
    elseif low < 0 then
      return high - 1, low + self.base
    end
    return high, low
  end

  local function exceeds(high, low, bound_high, bound_low)
    return high > bound_high or (high == bound_high and low > bound_low)
  end

  local function units(self, tokens)
    local carried, low = multiply_divide(tokens, self.token_low, self.base)
    return tokens * self.token_high + carried, low
  end

  local function overflows(self)
    return exceeds(self.high, self.low, units(self, self.capacity))
  end

  local function in_tokens(self)
    return (self.high * self.base + self.low) / (self.token_high * self.base + self.token_low)
  end

  function meter.start(self, rule)
    self.base, self.token_high, self.token_low = rule.scale, rule.token_high, rule.token_low
    self.at, self.high, self.low, self.booked = 0, 0, 0, 0
  end

  function meter.read(self, bytes, from)
    self.base, self.token_high, self.token_low, self.at, self.high, self.low, self.booked, from =
      unpack_from(FORMAT, bytes, from)
    return from
  end

  function meter.write(self)
    return pack(FORMAT, self.base, self.token_high, self.token_low, self.at, self.high, self.low,
      self.booked)
  end

  function meter.serves(self, rule)
    return self.capacity == rule.capacity and self.base == rule.scale
      and self.token_high == rule.token_high and self.token_low == rule.token_low
  end

  function meter.advance(self, now)
    if now > self.at then
      self.at, self.high = now, self.high - (now - self.at)
      if self.high < 0 then
        self.high, self.low = 0, 0
      end
    end
    if self.booked == 1 and not overflows(self) then
      self.booked = 0
    end
  end

  function meter.rested_at(self)
    return self.at + self.high + min(self.low, 1)
  end

  function meter.fits(self, cost, step)
    local ahead_high, ahead_low = 0, 0
    if step.books then
      ahead_high, ahead_low = step.high, step.low
      if is_queue then
        return not exceeds(self.high, self.low, ahead_high, ahead_low)
      end
    end
    local room_high, room_low = units(self, self.capacity - cost)
    return not exceeds(self.high, self.low, sum(self, room_high, room_low, ahead_high, ahead_low))
  end

  -- Within one token, which is enough to size a lease.
  function meter.room(self)
    return self.capacity - math.ceil(in_tokens(self))
  end

  function meter.add(self, cost, books)
    local high, low = sum(self, self.high, self.low, units(self, cost))
    if high * self.base > 2 ^ 62 then
      -- Debt saturates at 2^63 - 1 units, or at 285 years if that comes first.
      local top_high, top_low = divide(2 ^ 31, self.base)
      local carried, rest = multiply_divide(2 ^ 32, top_low, self.base)
      top_high, top_low = sum(self, top_high * 2 ^ 32 + carried, rest, 0, -1)
      if top_high >= 9e15 then
        top_high, top_low = 9e15, 0
      end
      if exceeds(high, low, top_high, top_low) then
        high, low = top_high, top_low
      end
    end
    self.high, self.low = high, low
    if books then
      self.booked = overflows(self) and 1 or 0
    end
  end

  function meter.give_back(self, cost, step)
    -- Those behind in a line keep their turns, so a gap left in the middle must stay a gap.
    local is_last = self.at - step.at == step.high - self.high and self.low == step.low
    if is_last or not (is_queue or self.booked == 1) then
      local high, low = units(self, cost)
      self.high, self.low = sum(self, self.high, self.low, -high, -low)
      if self.high < 0 then
        self.high, self.low = 0, 0
      end
    end
  end

  -- Whole tokens in use, and the split units that are left over.
  local function tokens_and_rest(self)
    local tokens = floor(in_tokens(self))
    if tokens > MAX_USED then
      return MAX_USED, 0, 0
    end
    -- The estimate is off by one at most.
    tokens = tokens + 1
    while tokens > 0 do
      local high, low = units(self, tokens)
      if not exceeds(high, low, self.high, self.low) then
        return tokens, sum(self, self.high, self.low, -high, -low)
      end
      tokens = tokens - 1
    end
    return 0, self.high, self.low
  end

  function meter.used(self)
    local tokens, high, low = tokens_and_rest(self)
    return tokens + min(high + low, 1)
  end

  -- Takes over another bucket's level, rounded up to a unit. False if the burst cut it short.
  function meter.pour(self, from)
    local tokens, high, low = tokens_and_rest(from)
    local function part_of(x, part_high, part_low)
      return scale(x, part_high, part_low, from.token_high, from.token_low, from.base)
    end
    -- The same fraction of this bucket's token, worked out for each half of it.
    local micros, spare_high, spare_low = part_of(self.token_high, high, low)
    local first, first_high, first_low = part_of(self.base, spare_high, spare_low)
    local second, second_high, second_low = part_of(self.token_low, high, low)
    local rest_high, rest_low = sum(from, first_high, first_low, second_high, second_low)
    local round_up = exceeds(rest_high, rest_low, from.token_high, from.token_low) and 2
      or min(rest_high + rest_low, 1)
    local carried, fraction = divide(first + second + round_up, self.base)

    local whole = min(tokens, self.capacity + 1)
    self.high, self.low = sum(self, micros + carried, fraction, units(self, whole))
    if overflows(self) then
      self.high, self.low = units(self, self.capacity)
      return false
    end
    return true
  end

  function meter.view(self)
    return self.at, self.high, self.low
  end

  return meter
end
