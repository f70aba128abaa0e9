//! The parts of a compiled pattern.

use crate::field::Field;
use crate::locale::TextStyle;
use crate::offset::OffsetStyle;

#[derive(Clone, Debug)]
pub(super) enum Item {
    Literal(char),
    Number(NumberItem),
    Text(Field, TextStyle),
    /// `zero` stands for no offset.
    Offset {
        style: OffsetStyle,
        zero: &'static str,
    },
    /// `GMT`, and the offset unless it is zero.
    GmtOffset(OffsetStyle),
    ZoneId,
    /// The id of a zone that is not a bare offset.
    RegionId,
    ZoneName {
        is_full: bool,
    },
    /// An item with spaces before it, up to a width.
    Padded(usize, Box<Item>),
    Optional(Vec<Item>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct NumberItem {
    pub field: Field,
    pub style: NumberStyle,
    pub min_digits: usize,
    pub max_digits: usize,
    /// The digits that it leaves for the fixed-width numbers right after it, as in `yyyyMMdd`.
    pub reserved_digits: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NumberStyle {
    Unsigned,
    /// With a minus if it is negative.
    Signed,
    /// Also with a plus if it has more than the least number of digits.
    SignedIfWide,
    /// The last two digits of a year, which are parsed as 2000 to 2099.
    TwoDigitYear,
    /// The digits after a decimal point. If there may be none, the point is part of the number.
    Fraction,
}

impl NumberItem {
    pub fn is_fixed_width(&self) -> bool {
        self.min_digits == self.max_digits
            && !matches!(self.style, NumberStyle::Signed | NumberStyle::SignedIfWide)
    }
}
