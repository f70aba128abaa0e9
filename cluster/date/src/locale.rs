//! The names of months, days, quarters and eras, and the rules for weeks.

use crate::calendar::WeekFields;
use crate::field::Field;

/// The supported locales. Both have English names for months and days.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locale {
    /// `Locale.ROOT`, the locale of mappings and queries. It has ISO weeks.
    Root,
    /// `Locale.ENGLISH` and `Locale.US`. A week starts on Sunday, and week 1 contains 1 January.
    English,
}

/// The length of a name, as in `Jan`, `January` or `J`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TextStyle {
    Short,
    Full,
    Narrow,
}

impl Locale {
    pub(crate) fn week_fields(self) -> WeekFields {
        match self {
            Self::Root => WeekFields::ISO,
            Self::English => WeekFields::US,
        }
    }

    /// Returns each value of `field` with its name.
    pub(crate) fn names(
        self,
        field: Field,
        style: TextStyle,
    ) -> impl Iterator<Item = (i64, &'static str)> {
        use TextStyle::*;
        let names = match (field, style, self) {
            (Field::Month, Short, _) => "Jan,Feb,Mar,Apr,May,Jun,Jul,Aug,Sep,Oct,Nov,Dec",
            (Field::Month, Full, _) => {
                "January,February,March,April,May,June,July,August,September,October,November,\
                December"
            }
            (Field::Month, Narrow, Self::Root) => "1,2,3,4,5,6,7,8,9,10,11,12",
            (Field::Month, Narrow, Self::English) => "J,F,M,A,M,J,J,A,S,O,N,D",
            (Field::DayOfWeek, Short, _) => "Mon,Tue,Wed,Thu,Fri,Sat,Sun",
            (Field::DayOfWeek, Full, _) => {
                "Monday,Tuesday,Wednesday,Thursday,Friday,Saturday,Sunday"
            }
            (Field::DayOfWeek, Narrow, _) => "M,T,W,T,F,S,S",
            (Field::Quarter, Full, Self::English) => {
                "1st quarter,2nd quarter,3rd quarter,4th quarter"
            }
            (Field::Quarter, Narrow, _) => "1,2,3,4",
            (Field::Quarter, ..) => "Q1,Q2,Q3,Q4",
            (Field::Era, _, Self::Root) => "BCE,CE",
            (Field::Era, Short, _) => "BC,AD",
            (Field::Era, Full, _) => "Before Christ,Anno Domini",
            (Field::Era, Narrow, _) => "B,A",
            (Field::AmPm, ..) => "AM,PM",
            _ => unreachable!("only these fields have text names"),
        };
        field.range().zip(names.split(','))
    }

    pub(crate) fn name(self, field: Field, style: TextStyle, value: i64) -> &'static str {
        self.names(field, style).find(|(known, _)| *known == value).map_or("", |(_, name)| name)
    }
}

/// Like `str::strip_prefix`, but can ignore ASCII case.
pub(crate) fn strip_prefix<'a>(text: &'a str, prefix: &str, ignore_case: bool) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    (start == prefix || ignore_case && start.eq_ignore_ascii_case(prefix)).then_some(rest)
}
