//! Date and time fields, such as the month or the hour, and the values that were parsed for them.

use std::ops::RangeInclusive;

use crate::calendar::{Date, MAX_YEAR, NANOS_PER_MILLI, NANOS_PER_SECOND, WeekFields};
use crate::{Error, Result};

/// The modified Julian day of 1970-01-01.
pub(crate) const EPOCH_JULIAN_DAY: i64 = 40_587;

/// A field that a pattern letter can refer to. The date fields must come before `AmPm`, because
/// `is_date_based` relies on the order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Field {
    Era,
    Year,
    YearOfEra,
    Quarter,
    Month,
    DayOfMonth,
    DayOfYear,
    ModifiedJulianDay,
    WeekBasedYear,
    WeekOfYear,
    WeekOfMonth,
    /// Weeks counted from the first of the month, so that days 1 to 7 are week 1.
    AlignedWeekOfMonth,
    /// Monday is 1.
    DayOfWeek,
    /// The locale's first day of the week is 1.
    LocalDayOfWeek,
    AmPm,
    HourOfDay,
    ClockHourOfDay,
    HourOfAmPm,
    ClockHourOfAmPm,
    Minute,
    Second,
    Milli,
    Nano,
    MilliOfDay,
    NanoOfDay,
    OffsetSeconds,
}

use Field::*;

impl Field {
    const ALL: [Self; 26] = [
        Era,
        Year,
        YearOfEra,
        Quarter,
        Month,
        DayOfMonth,
        DayOfYear,
        ModifiedJulianDay,
        WeekBasedYear,
        WeekOfYear,
        WeekOfMonth,
        AlignedWeekOfMonth,
        DayOfWeek,
        LocalDayOfWeek,
        AmPm,
        HourOfDay,
        ClockHourOfDay,
        HourOfAmPm,
        ClockHourOfAmPm,
        Minute,
        Second,
        Milli,
        Nano,
        MilliOfDay,
        NanoOfDay,
        OffsetSeconds,
    ];

    pub fn is_date_based(self) -> bool {
        (self as u8) < AmPm as u8
    }

    pub fn range(self) -> RangeInclusive<i64> {
        match self {
            Era | AmPm => 0..=1,
            Year | WeekBasedYear => -MAX_YEAR..=MAX_YEAR,
            YearOfEra => 1..=MAX_YEAR,
            Quarter => 1..=4,
            Month | ClockHourOfAmPm => 1..=12,
            DayOfMonth => 1..=31,
            DayOfYear => 1..=366,
            ModifiedJulianDay => -365 * MAX_YEAR..=365 * MAX_YEAR,
            WeekOfYear => 1..=53,
            WeekOfMonth => 0..=6,
            AlignedWeekOfMonth => 1..=5,
            DayOfWeek | LocalDayOfWeek => 1..=7,
            HourOfDay => 0..=23,
            ClockHourOfDay => 1..=24,
            HourOfAmPm => 0..=11,
            Minute | Second => 0..=59,
            Milli => 0..=999,
            Nano => 0..=NANOS_PER_SECOND - 1,
            MilliOfDay => 0..=86_400_000 - 1,
            NanoOfDay => 0..=86_400 * NANOS_PER_SECOND - 1,
            OffsetSeconds => -18 * 3600..=18 * 3600,
        }
    }

    pub fn check(self, value: i64) -> Result<i64> {
        match self.range().contains(&value) {
            true => Ok(value),
            false => Err(Error::invalid(format!("{value} is not a valid {self:?}"))),
        }
    }

    /// Returns the value of this field on `date`, or `None` if it is not a date field.
    pub fn value_on_date(self, date: Date, week_fields: WeekFields) -> Option<i64> {
        let (year, month, day) = date.year_month_day();
        Some(match self {
            Era => (year >= 1).into(),
            Year => year,
            YearOfEra => year.max(1 - year),
            Quarter => (month + 2) / 3,
            Month => month,
            DayOfMonth => day,
            DayOfYear => date.0 - Date::first_of_month(year, 1).0 + 1,
            ModifiedJulianDay => date.0 + EPOCH_JULIAN_DAY,
            WeekBasedYear => week_fields.year_and_week(date).0,
            WeekOfYear => week_fields.year_and_week(date).1,
            WeekOfMonth => week_fields.week_number(date.plus_days(1 - day), date),
            AlignedWeekOfMonth => (day + 6) / 7,
            DayOfWeek => date.weekday(),
            LocalDayOfWeek => week_fields.local_day_of_week(date.weekday()),
            _ => return None,
        })
    }

    /// Returns the value of this field at a time of day, or `None` if it is not a time field.
    pub fn value_at_time(self, nano_of_day: i64) -> Option<i64> {
        let (seconds, nanos) = (nano_of_day / NANOS_PER_SECOND, nano_of_day % NANOS_PER_SECOND);
        let hour = seconds / 3600;
        Some(match self {
            AmPm => hour / 12,
            HourOfDay => hour,
            ClockHourOfDay => (hour + 23) % 24 + 1,
            HourOfAmPm => hour % 12,
            ClockHourOfAmPm => (hour + 11) % 12 + 1,
            Minute => seconds / 60 % 60,
            Second => seconds % 60,
            Milli => nanos / NANOS_PER_MILLI,
            Nano => nanos,
            MilliOfDay => nano_of_day / NANOS_PER_MILLI,
            NanoOfDay => nano_of_day,
            _ => return None,
        })
    }
}

/// The field values that have been parsed from a text.
#[derive(Clone, Debug, Default)]
pub(crate) struct FieldValues {
    /// One bit for each field that has a value. The parser backtracks by restoring this mask, which
    /// undoes all later calls to `set`.
    pub present: u32,
    values: [i64; Field::ALL.len()],
}

impl FieldValues {
    pub fn has(&self, field: Field) -> bool {
        self.present & 1 << field as u32 != 0
    }

    pub fn get(&self, field: Field) -> Option<i64> {
        self.has(field).then(|| self.values[field as usize])
    }

    /// Like `get`, but fails if the value is out of range for the field.
    pub fn get_checked(&self, field: Field) -> Result<Option<i64>> {
        self.get(field).map(|value| field.check(value)).transpose()
    }

    /// Sets a field. Returns false, and changes nothing, if the field already has a different
    /// value.
    pub fn set(&mut self, field: Field, value: i64) -> bool {
        if !self.has(field) {
            self.present |= 1 << field as u32;
            self.values[field as usize] = value;
        }
        self.values[field as usize] == value
    }

    pub fn remove(&mut self, field: Field) -> Option<i64> {
        let value = self.get(field);
        self.present &= !(1 << field as u32);
        value
    }

    pub fn iter(&self) -> impl Iterator<Item = (Field, i64)> {
        let mut remaining = self.present;
        std::iter::from_fn(move || {
            let index = remaining.trailing_zeros() as usize;
            remaining &= remaining.checked_sub(1)?;
            Some((Field::ALL[index], self.values[index]))
        })
    }
}

pub(crate) fn nano_of_day(hour: i64, minute: i64, second: i64, nano: i64) -> i64 {
    (hour * 3600 + minute * 60 + second) * NANOS_PER_SECOND + nano
}
