-- The fixed window and the sliding counter: counts that turn with the window.

local DAY = 86400e6

local function leap_years_before(year)
  return floor((year - 1) / 4) - floor((year - 1) / 100) + floor((year - 1) / 400)
end

-- The first instant of the month that holds `time`, and of the next one, in UTC.
local function month_around(time)
  local today = divide(time, DAY)
  -- At most one year short, for any time that a double holds exactly.
  local year = 1970 + floor(today / 366)
  local first = 365 * (year - 1970) + leap_years_before(year) - leap_years_before(1970)
  while true do
    local february = 28 + leap_years_before(year + 1) - leap_years_before(year)
    for _, days in ipairs({ 31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 }) do
      if first + days > today then
        return first * DAY, (first + days) * DAY
      end
      first = first + days
    end
    year = year + 1
  end
end

-- A fixed window is a sliding counter that forgets the previous window. Period 0 is a month.
local function window_meter(slides)
  local FORMAT = '<I7I7I7I6I6'
  local meter = {}

  function meter.start(self, rule)
    self.period, self.opens, self.closes, self.previous, self.current = rule.scale, 0, 0, 0, 0
  end

  function meter.read(self, bytes, from)
    self.period, self.opens, self.closes, self.previous, self.current, from =
      unpack_from(FORMAT, bytes, from)
    return from
  end

  function meter.write(self)
    return pack(FORMAT, self.period, self.opens, self.closes, self.previous, self.current)
  end

  function meter.serves(self, rule)
    return self.period == rule.scale
  end

  function meter.advance(self, now)
    if now >= self.closes then
      local closed = self.closes
      if self.period == 0 then
        self.opens, self.closes = month_around(now)
      else
        self.opens = now - fmod(now, self.period)
        self.closes = self.opens + self.period
      end
      self.previous = slides and self.opens == closed and self.current or 0
      self.current = 0
    end
    -- A reading from an earlier window counts in this one.
    self.at = max(now, self.opens)
  end

  function meter.rested_at(self)
    if self.current > 0 then
      return slides and self.closes + self.period or self.closes
    end
    return self.previous > 0 and self.closes or self.at
  end

  function meter.used(self)
    if self.previous == 0 then
      return self.current
    end
    return self.current + multiply_divide(self.previous, self.closes - self.at, self.period)
  end

  function meter.room(self)
    return self.capacity - meter.used(self)
  end

  function meter.fits(self, cost)
    return cost <= meter.room(self)
  end

  function meter.add(self, cost)
    self.current = min(self.current + cost, MAX_USED)
  end

  function meter.give_back(self, cost, step)
    if step.at >= self.opens then
      self.current = max(self.current - cost, 0)
    elseif step.at >= self.opens - self.period then
      self.previous = max(self.previous - cost, 0)
    end
  end

  function meter.view(self)
    return self.at, self.previous, self.current
  end

  return meter
end
