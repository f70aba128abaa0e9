//! The second phase of parsing: validates the parsed fields, and combines them into a date and a
//! time.

use crate::calendar::{Date, NANOS_PER_MILLI, WeekFields};
use crate::field::Field::{self, *};
use crate::field::{EPOCH_JULIAN_DAY, FieldValues, nano_of_day};
use crate::{Error, Result, Zone};

/// Java's `ResolverStyle`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResolverStyle {
    /// Every field must be in range. A year of era resolves to a year only if the era is known.
    Strict,
    /// 30 February is the last day of February, and 24:00 is the start of the next day.
    Smart,
}

/// The result of parsing a text. `date` and `time` are filled in by `resolve`.
#[derive(Debug, Default)]
pub(crate) struct ParsedFields {
    pub date: Option<Date>,
    /// The time of day, in nanoseconds since midnight.
    pub time: Option<i64>,
    /// After resolution, the date fields that were not used for `date`, and all the time fields.
    pub fields: FieldValues,
    pub zone: Option<Zone>,
    /// The offset that the zone name implies, if the text had a name such as `EST`.
    pub name_offset: Option<i64>,
}

impl ParsedFields {
    /// Sets `date` and `time` if the fields determine them. Fails if a field is out of range or
    /// contradicts the others.
    pub(super) fn resolve(
        &mut self,
        resolver_style: ResolverStyle,
        week_fields: WeekFields,
    ) -> Result<()> {
        let fields = &mut self.fields;
        resolve_year(fields, resolver_style)?;
        if let Some(local_day_of_week) = fields.remove(LocalDayOfWeek) {
            set(fields, DayOfWeek, week_fields.weekday(LocalDayOfWeek.check(local_day_of_week)?))?;
        }
        self.date = resolve_date(fields, resolver_style, week_fields)?;

        resolve_hour(fields, resolver_style)?;
        let is_end_of_day = resolver_style == ResolverStyle::Smart
            && fields.get(HourOfDay) == Some(24)
            && [Minute, Second, Nano].iter().all(|it| fields.get(*it).unwrap_or(0) == 0);
        if is_end_of_day {
            fields.remove(HourOfDay);
            fields.set(HourOfDay, 0);
        }
        self.time = resolve_time(fields);

        // Cross-check the remaining fields against the result. For example, a day of the week must
        // match the date.
        for (field, value) in fields.iter() {
            let actual = match field {
                _ if field.is_date_based() => {
                    self.date.and_then(|date| field.value_on_date(date, week_fields))
                }
                // Java validates an offset only when it uses the offset to compute an instant.
                OffsetSeconds if self.date.is_none() || self.time.is_none() => None,
                AmPm | HourOfAmPm => {
                    field.check(value)?;
                    self.time.and_then(|time| field.value_at_time(time))
                }
                _ => Some(field.check(value)?),
            };
            if actual.is_some_and(|actual| actual != value) {
                return Err(conflict(field));
            }
        }

        // 24:00 moves to the next day only now, because the other fields describe the day that
        // ends.
        self.date = self.date.map(|date| date.plus_days(is_end_of_day.into()));
        Ok(())
    }
}

fn conflict(field: Field) -> Error {
    Error::invalid(format!("its {field:?} conflicts with its other fields"))
}

fn set(fields: &mut FieldValues, field: Field, value: i64) -> Result<()> {
    if fields.set(field, value) { Ok(()) } else { Err(conflict(field)) }
}

/// Removes, validates and returns the values of the `required` fields, if all are present.
fn take_all<const N: usize>(
    fields: &mut FieldValues,
    required: [Field; N],
) -> Result<Option<[i64; N]>> {
    if !required.iter().all(|field| fields.has(*field)) {
        return Ok(None);
    }
    let mut values = [0; N];
    for (value, field) in values.iter_mut().zip(required) {
        *value = field.check(fields.remove(field).unwrap_or_default())?;
    }
    Ok(Some(values))
}

/// Combines the year of era and the era into a proleptic year, in which 1 BCE is the year 0.
fn resolve_year(fields: &mut FieldValues, resolver_style: ResolverStyle) -> Result<()> {
    let Some(year_of_era) = fields.get_checked(YearOfEra)? else {
        return Ok(());
    };
    let is_common_era = match (fields.remove(Era), fields.get(Year)) {
        (Some(era), _) => era == 1,
        (None, Some(year)) => year > 0,
        (None, None) if resolver_style == ResolverStyle::Smart => true,
        (None, None) => return Ok(()),
    };
    fields.remove(YearOfEra);
    set(fields, Year, if is_common_era { year_of_era } else { 1 - year_of_era })
}

/// Computes the date from the first complete combination of fields, and removes those fields.
/// Returns `None` if no combination is complete.
fn resolve_date(
    fields: &mut FieldValues,
    resolver_style: ResolverStyle,
    week_fields: WeekFields,
) -> Result<Option<Date>> {
    let is_smart = resolver_style == ResolverStyle::Smart;
    let in_month = |first: Date, date: Date| {
        Some(date).filter(|date| is_smart || date.year_month_day().1 == first.year_month_day().1)
    };
    let date = if let Some([year, month, day]) = take_all(fields, [Year, Month, DayOfMonth])? {
        if is_smart { Date::clamped(year, month, day) } else { Date::new(year, month, day) }
    } else if let Some([year, month, week, weekday]) =
        take_all(fields, [Year, Month, AlignedWeekOfMonth, DayOfWeek])?
    {
        let first = Date::first_of_month(year, month);
        in_month(first, first.plus_days(7 * (week - 1)).next_or_same(weekday))
    } else if let Some([year, day]) = take_all(fields, [Year, DayOfYear])? {
        Date::of_year_day(year, day)
    } else if let Some([day]) = take_all(fields, [ModifiedJulianDay])? {
        Some(Date(day - EPOCH_JULIAN_DAY))
    } else if let Some([year, month, week, weekday]) =
        take_all(fields, [Year, Month, WeekOfMonth, DayOfWeek])?
    {
        let first = Date::first_of_month(year, month);
        in_month(first, week_fields.week_start(first, week).next_or_same(weekday))
    } else if let Some([year, week, weekday]) =
        take_all(fields, [WeekBasedYear, WeekOfYear, DayOfWeek])?
    {
        let date =
            week_fields.week_start(Date::first_of_month(year, 1), week).next_or_same(weekday);
        match week_fields.year_and_week(date) == (year, week) {
            true => Some(date),
            false if is_smart => Some(date.plus_days(-7)),
            false => return Err(Error::unsupported("week 53 of a year with 52 weeks")),
        }
    } else {
        return Ok(None);
    };
    date.map(Some).ok_or(Error::NO_SUCH_DATE)
}

/// Normalises the other time fields, such as the 12-hour clock, to `HourOfDay`, `Minute`, `Second`
/// and `Nano`.
fn resolve_hour(fields: &mut FieldValues, resolver_style: ResolverStyle) -> Result<()> {
    for (clock_field, zero_based_field, hours) in
        [(ClockHourOfDay, HourOfDay, 24), (ClockHourOfAmPm, HourOfAmPm, 12)]
    {
        if let Some(hour) = fields.remove(clock_field) {
            if resolver_style == ResolverStyle::Strict || hour != 0 {
                clock_field.check(hour)?;
            }
            set(fields, zero_based_field, hour % hours)?;
        }
    }

    if let Some([am_pm, hour]) = take_all(fields, [AmPm, HourOfAmPm])? {
        set(fields, HourOfDay, am_pm * 12 + hour)?;
    }

    for (of_day, unit) in [(NanoOfDay, 1), (MilliOfDay, NANOS_PER_MILLI)] {
        if let Some([count]) = take_all(fields, [of_day])? {
            for field in [HourOfDay, Minute, Second, Nano] {
                set(fields, field, field.value_at_time(count * unit).unwrap_or_default())?;
            }
        }
    }

    // `AM` or `PM` without a time means the middle of that half of the day.
    if resolver_style == ResolverStyle::Smart
        && ![HourOfDay, Minute, Second, Nano].iter().any(|it| fields.has(*it))
        && let Some(am_pm) = fields.remove(AmPm)
    {
        fields.set(HourOfDay, am_pm * 12 + 6);
    }
    Ok(())
}

/// Returns the time in nanoseconds since midnight. Trailing fields default to zero, but the hour is
/// required, and there must be no gap, such as seconds without minutes.
fn resolve_time(fields: &FieldValues) -> Option<i64> {
    let values = [HourOfDay, Minute, Second, Nano]
        .map(|field| fields.get(field).filter(|value| field.range().contains(value)));
    let has_gap = values.windows(2).any(|pair| pair[0].is_none() && pair[1].is_some());
    let [hour, minute, second, nano] = values.map(Option::unwrap_or_default);
    (values[0].is_some() && !has_gap).then(|| nano_of_day(hour, minute, second, nano))
}
