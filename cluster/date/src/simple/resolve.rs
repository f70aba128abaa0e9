//! Combines parsed fields into an instant, as Java's `Calendar` does.

use super::parse::Parsed;
use super::{SimpleParseOptions, calendar};
use crate::calendar::{Date, DateTime, NANOS_PER_MILLI, WeekFields};
use crate::field::Field::{self, *};
use crate::{Error, Result};

pub(super) fn to_instant(
    parsed: &Parsed,
    week_fields: WeekFields,
    options: &SimpleParseOptions,
) -> Result<DateTime> {
    let in_century = |century| Resolver { parsed, week_fields, century }.to_instant(options);
    if !parsed.has_short_year {
        return in_century(0);
    }

    // A two-digit year falls in the 100 years that begin at `start`. In the first year of that
    // window, the century depends on the rest of the date.
    let now = DateTime::from_millis(options.now_ms);
    let (year, month, day) = now.date().year_month_day();
    let start =
        Date::first_of_month(year - 80, month).plus_days(day - 1).at_time(now.nano_of_day());
    let (century, first_year) = ((year - 80) / 100 * 100, (year - 80) % 100);
    let years = parsed.fields.iter().rfind(|(field, _)| matches!(field, YearOfEra | WeekBasedYear));
    let short_year = years.map_or(0, |(_, year)| *year);
    if short_year < first_year || short_year == first_year && in_century(century)? < start {
        in_century(century + 100)
    } else {
        in_century(century)
    }
}

struct Resolver<'a> {
    parsed: &'a Parsed,
    week_fields: WeekFields,
    /// The amount to add to a two-digit year.
    century: i64,
}

impl Resolver<'_> {
    /// Returns the position of the field's last occurrence. `None` compares as less than any
    /// position.
    fn position(&self, field: Field) -> Option<usize> {
        self.parsed.fields.iter().rposition(|(parsed_field, _)| *parsed_field == field)
    }

    /// Returns the later of the positions of two fields, if both are present.
    fn position_of_both(&self, one: Field, other: Field) -> Option<usize> {
        Some(self.position(one)?.max(self.position(other)?))
    }

    fn get(&self, field: Field) -> Option<i64> {
        let value = self.parsed.fields[self.position(field)?].1;
        let is_year = matches!(field, YearOfEra | WeekBasedYear);
        Some(if is_year && (0..100).contains(&value) { value + self.century } else { value })
    }

    fn to_instant(&self, options: &SimpleParseOptions) -> Result<DateTime> {
        let or_zero = |field| self.get(field).unwrap_or(0);
        let is_24_hour = self.position(HourOfDay).is_some()
            && self.position(HourOfDay) > self.position_of_both(HourOfAmPm, AmPm);
        let hour =
            if is_24_hour { or_zero(HourOfDay) } else { or_zero(HourOfAmPm) + 12 * or_zero(AmPm) };
        let seconds = hour * 3600 + or_zero(Minute) * 60 + or_zero(Second);
        let local = self.date()?.at_time(or_zero(Milli) * NANOS_PER_MILLI).plus_seconds(seconds);

        let (instant, actual_local) = match self.get(OffsetSeconds) {
            Some(offset) => (local.plus_seconds(-offset), local),
            None => {
                let zone = &options.zone;
                calendar::check_zone(zone, local)?;
                // Unlike `java.time`, `Calendar` picks the later instant in an overlap.
                let instant = zone.to_instant(local, Some(zone.offsets(local).1));
                (instant, instant.plus_seconds(zone.offset_at(instant)))
            }
        };

        // A field that was out of range has carried over, so it no longer matches the resulting
        // time.
        if !options.is_lenient {
            if self.position(WeekBasedYear).is_some() && self.position(Month).is_some() {
                return Err(Error::unsupported("checking a month against the week-based year [Y]"));
            }
            for (field, _) in self.parsed.fields.iter().filter(|it| it.0 != OffsetSeconds) {
                if self.get(*field)
                    != Some(calendar::field_value(*field, actual_local, self.week_fields)?)
                {
                    return Err(Error::invalid(format!(
                        "its {field:?} is not valid for that date"
                    )));
                }
            }
        }
        Ok(instant)
    }

    fn date(&self) -> Result<Date> {
        let or_first = |field| self.get(field).unwrap_or(1);
        let is_week_date = self.position(WeekBasedYear) > self.position(YearOfEra);
        let year = self.get(if is_week_date { WeekBasedYear } else { YearOfEra }).unwrap_or(1970);
        let year = if self.get(Era) == Some(0) { 1 - year } else { year };
        let first_of_month = calendar::date(year, or_first(Month), 1);
        let weekday = || match self.get(DayOfWeek) {
            _ if year <= 1583 => Err(calendar::weeks_unsupported()),
            None => Ok(self.week_fields.weekday(1)),
            Some(weekday @ 1..=7) => Ok(weekday),
            Some(_) => Err(Error::unsupported("a day of the week outside 1 to 7")),
        };
        Ok(match if is_week_date { WeekOfYear } else { self.select_day_field() } {
            DayOfYear => calendar::date(year, 1, or_first(DayOfYear)),
            WeekOfYear => {
                let start =
                    self.week_fields.week_start(calendar::date(year, 1, 1), or_first(WeekOfYear));
                start.next_or_same(weekday()?)
            }
            WeekOfMonth => self
                .week_fields
                .week_start(first_of_month, or_first(WeekOfMonth))
                .next_or_same(weekday()?),
            // A negative week counts from the end of the month.
            AlignedWeekOfMonth => match or_first(AlignedWeekOfMonth) {
                week @ ..0 => calendar::date(year, or_first(Month) + 1, 1 + 7 * week),
                week => first_of_month.plus_days(7 * (week - 1)),
            }
            .next_or_same(weekday()?),
            _ => calendar::date(year, or_first(Month), or_first(DayOfMonth)),
        })
    }

    /// Selects the field that determines the day. Like `Calendar`, it prefers the complete
    /// combination of fields that was parsed last, and falls back to the last incomplete one.
    fn select_day_field(&self) -> Field {
        let latest = |positions: &[(Field, Option<usize>)]| {
            let present = positions.iter().filter(|(_, position)| position.is_some());
            present
                .max_by_key(|(field, position)| (*position, self.position(*field)))
                .map(|it| it.0)
        };
        let alone = |field| (field, self.position(field));
        let with_weekday = |field| (field, self.position_of_both(field, DayOfWeek));
        let complete = [
            alone(DayOfMonth),
            alone(DayOfYear),
            with_weekday(WeekOfMonth),
            with_weekday(AlignedWeekOfMonth),
            with_weekday(WeekOfYear),
        ];
        let aligned = self.position(AlignedWeekOfMonth).max(self.position(DayOfWeek));
        let incomplete = [alone(WeekOfMonth), (AlignedWeekOfMonth, aligned), alone(WeekOfYear)];
        latest(&complete).or(latest(&incomplete)).unwrap_or(DayOfMonth)
    }
}
