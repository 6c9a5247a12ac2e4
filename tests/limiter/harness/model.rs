//! The reference model: one thread, every key converted at once, nothing evicted, nothing packed.

use std::collections::BTreeMap;
use std::time::Duration;

use keypace::{Algorithm, Decision, Outcome, Rule};

use super::usage::{Bucket, Entries, Exact, exact, round_up};

/// A clock that may step back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Time {
    /// What the clock shows.
    pub(crate) reading: u64,
    /// The most that it has shown, which is the time that counts.
    pub(crate) now: u64,
}

impl Time {
    pub(crate) fn set(&mut self, reading: u64) {
        *self = Self { reading, now: self.now.max(reading) };
    }

    /// How far the clock must move for `span` to pass.
    fn on_the_clock(self, span: u64) -> Duration {
        Duration::from_nanos(if span == 0 { 0 } else { span + (self.now - self.reading) })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Usage {
    Bucket(Bucket),
    Window(Entries),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Account {
    rule: Rule,
    usage: Usage,
    blocked_until: u64,
    marks: Marks,
}

/// Counts of the events that a reservation may not outlive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Marks {
    /// Resets, and rule changes that summed or capped the use.
    lapses: u32,
    /// Times that a bucket ran empty, when it may have been evicted.
    rests: u32,
    rule_changes: u32,
}

/// A cost that can be given back.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ticket {
    key: usize,
    pub(crate) cost: u64,
    time: u64,
    /// The end of a bucket's line, with this cost last in it.
    end_of_line: Option<Exact>,
    marks: Marks,
}

impl Account {
    fn new(rule: Rule) -> Self {
        let usage = match rule.algorithm().has_burst() {
            true => Usage::Bucket(Bucket::new(rule)),
            false => Usage::Window(Entries::default()),
        };
        Self { rule, usage, blocked_until: 0, marks: Marks::default() }
    }

    fn used(&self, now: u64) -> Exact {
        match &self.usage {
            Usage::Bucket(bucket) => bucket.at(now).level,
            Usage::Window(entries) => exact(entries.used(self.rule, now)),
        }
    }

    /// The span until any block is over and `cost` fits.
    fn wait_for(&self, cost: u64, now: u64) -> u64 {
        let from = now.max(self.blocked_until);
        let wait = match &self.usage {
            Usage::Bucket(bucket) => {
                bucket.time_to_drain(self.used(from) + exact(cost) - bucket.burst)
            }
            Usage::Window(entries) => entries.wait_for(self.rule, from, cost),
        };
        from - now + wait
    }

    fn rests_in(&self, now: u64) -> u64 {
        self.wait_for(self.rule.capacity(), now)
    }

    fn is_queue(&self) -> bool {
        self.rule.algorithm() == Algorithm::LeakyQueue
    }

    fn add(&mut self, cost: u64, now: u64) {
        match &mut self.usage {
            Usage::Bucket(bucket) => {
                *bucket = bucket.at(now);
                self.marks.rests += u32::from(bucket.level == exact(0));
                bucket.level = (bucket.level + exact(cost)).min(bucket.deepest_debt());
            }
            Usage::Window(entries) => entries.add(self.rule, now, cost),
        }
    }

    fn ticket(&self, key: usize, cost: u64, time: u64) -> Ticket {
        let end_of_line = self.bucket().map(Bucket::empty_at);
        Ticket { key, cost, time, end_of_line, marks: self.marks }
    }

    fn bucket(&self) -> Option<&Bucket> {
        if let Usage::Bucket(bucket) = &self.usage { Some(bucket) } else { None }
    }

    fn keeps_a_line(&self, now: u64) -> bool {
        self.is_queue() || self.bucket().is_some_and(|bucket| bucket.at(now).has_waiters)
    }

    fn decision(&self, outcome: Outcome, time: Time) -> Decision {
        let remaining = match self.blocked_until > time.now {
            true => 0,
            false => self.rule.capacity().saturating_sub(round_up(self.used(time.now))),
        };
        Decision::new(outcome, remaining, time.on_the_clock(self.rests_in(time.now)))
    }

    fn change_rule(&mut self, rule: Rule, now: u64) {
        let shape = |rule: Rule| (rule.algorithm(), rule.period(), rule.is_calendar_month());
        let (used, old) = (self.used(now), std::mem::replace(&mut self.rule, rule));
        self.marks.rule_changes += 1;
        if !rule.algorithm().has_burst() && shape(old) == shape(rule) {
            return;
        }
        let capacity = exact(rule.capacity());
        self.usage = Self::new(rule).usage;
        match &mut self.usage {
            Usage::Bucket(bucket) => {
                (bucket.level, bucket.as_of) = (bucket.round_up_to_unit(used).min(capacity), now);
            }
            Usage::Window(entries) => entries.add(rule, now, round_up(used.min(capacity))),
        }
        let both_buckets = old.algorithm().has_burst() && rule.algorithm().has_burst();
        self.marks.lapses += u32::from(!both_buckets || used > capacity);
    }
}

/// A limiter whose keys are small numbers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Model {
    accounts: Vec<Account>,
    /// Open reservations, by the caller's own numbering.
    pub(crate) tickets: BTreeMap<usize, Ticket>,
}

impl Model {
    pub(crate) fn new(rule: Rule, keys: usize) -> Self {
        Self { accounts: vec![Account::new(rule); keys], tickets: BTreeMap::new() }
    }

    pub(crate) fn rule(&self) -> Rule {
        self.accounts[0].rule
    }

    pub(crate) fn peek(&self, key: usize, cost: u64, time: Time) -> Decision {
        let mut copy =
            Self { accounts: vec![self.accounts[key].clone()], tickets: BTreeMap::new() };
        copy.take(0, cost, time).0
    }

    pub(crate) fn take(&mut self, key: usize, cost: u64, time: Time) -> (Decision, Option<Ticket>) {
        let (account, now) = (&mut self.accounts[key], time.now);
        if cost > account.rule.capacity() {
            return (account.decision(Outcome::Never, time), None);
        }
        if cost == 0 {
            return (account.decision(Outcome::Now, time), Some(account.ticket(key, 0, now)));
        }
        let wait = account.wait_for(cost, now);
        if wait > 0 {
            return (account.decision(Outcome::RetryIn(time.on_the_clock(wait)), time), None);
        }
        let delay = if account.is_queue() { account.rests_in(now) } else { 0 };
        account.add(cost, now);
        let decision = account.decision(Outcome::After(time.on_the_clock(delay)), time);
        (decision, Some(account.ticket(key, cost, now)))
    }

    /// As `take`, but a bucket or a queue grants the next turn in line if that is `within` reach.
    pub(crate) fn book(
        &mut self,
        key: usize,
        cost: u64,
        within: u64,
        time: Time,
    ) -> (Decision, Option<Ticket>) {
        let (account, now) = (&mut self.accounts[key], time.now);
        let from = now.max(account.blocked_until);
        let has_room =
            |bucket: &Bucket| bucket.at(from).level + exact(cost) <= bucket.deepest_debt();
        if !(1..=account.rule.capacity()).contains(&cost) || !account.bucket().is_some_and(has_room)
        {
            return self.take(key, cost, time);
        }
        let turn =
            if account.is_queue() { account.rests_in(now) } else { account.wait_for(cost, now) };
        let turn = time.on_the_clock(turn);
        if turn > Duration::from_nanos(within) {
            return (account.decision(Outcome::RetryIn(turn), time), None);
        }
        account.add(cost, from);
        if let Usage::Bucket(bucket) = &mut account.usage {
            bucket.has_waiters = bucket.level > bucket.burst;
        }
        (account.decision(Outcome::After(turn), time), Some(account.ticket(key, cost, now)))
    }

    pub(crate) fn charge(&mut self, key: usize, cost: u64, time: Time) {
        if cost > 0 && self.rule().capacity() > 0 {
            self.accounts[key].add(cost, time.now);
        }
    }

    pub(crate) fn settle(&mut self, ticket: &Ticket, actual: u64, time: Time) {
        if actual >= ticket.cost {
            return self.charge(ticket.key, actual - ticket.cost, time);
        }
        let (account, excess) = (&mut self.accounts[ticket.key], ticket.cost - actual);
        if account.marks.lapses != ticket.marks.lapses {
            return;
        }
        let in_line = account.keeps_a_line(time.now);
        match &mut account.usage {
            Usage::Window(entries) => entries.refund(ticket.time, excess),
            Usage::Bucket(bucket) if in_line && Some(bucket.empty_at()) != ticket.end_of_line => {}
            Usage::Bucket(bucket) => {
                *bucket = bucket.at(time.now);
                bucket.level = (bucket.level - exact(excess)).max(exact(0));
                bucket.has_waiters &= bucket.level > bucket.burst;
            }
        }
    }

    /// Whether a limiter is free to grant or to drop a refund of `ticket`. It is after its bucket ran
    /// empty, as it may have been evicted, and in a line whose rule has changed, as turns have moved.
    pub(crate) fn refund_is_optional(&self, ticket: &Ticket, time: Time) -> bool {
        let account = &self.accounts[ticket.key];
        let (now, then) = (account.marks, ticket.marks);
        now.lapses == then.lapses
            && (now.rests != then.rests
                || (now.rule_changes != then.rule_changes && account.keeps_a_line(time.now)))
    }

    pub(crate) fn block(&mut self, key: usize, span: u64, time: Time) {
        let until = &mut self.accounts[key].blocked_until;
        *until = (time.now + span).max(*until);
    }

    pub(crate) fn is_blocked(&self, key: usize, time: Time) -> bool {
        self.accounts[key].blocked_until > time.now
    }

    /// Whether a turn has been booked beyond a block that is still on.
    pub(crate) fn is_booked_past_a_block(&self, time: Time) -> bool {
        self.accounts.iter().filter_map(Account::bucket).any(|bucket| bucket.as_of > time.now)
    }

    pub(crate) fn reset(&mut self, key: usize) {
        let account = &mut self.accounts[key];
        let marks = Marks { lapses: account.marks.lapses + 1, ..account.marks };
        *account = Account { marks, ..Account::new(account.rule) };
    }

    pub(crate) fn set_rule(&mut self, rule: Rule, time: Time) {
        if rule != self.rule() {
            self.accounts.iter_mut().for_each(|account| account.change_rule(rule, time.now));
        }
    }

    /// The keys that are not as good as new.
    pub(crate) fn keys_in_use(&self, time: Time) -> usize {
        self.accounts.iter().filter(|account| account.rests_in(time.now) > 0).count()
    }
}
