//! The items that a compiled pattern consists of.

use crate::field::Field;
use crate::locale::TextStyle;
use crate::offset::OffsetStyle;

#[derive(Clone, Debug)]
pub(super) enum Item {
    Literal(char),
    Number(NumberItem),
    Text(Field, TextStyle),
    /// A UTC offset. `zero` is the text for an offset of zero, such as `Z`.
    Offset {
        style: OffsetStyle,
        zero: &'static str,
    },
    /// `GMT`, followed by the offset unless it is zero.
    GmtOffset(OffsetStyle),
    ZoneId,
    /// The id of a zone that is not a bare offset.
    RegionId,
    ZoneName {
        is_full: bool,
    },
    /// An item that is padded on the left with spaces to the given width.
    Padded(usize, Box<Item>),
    Optional(Vec<Item>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct NumberItem {
    pub field: Field,
    pub style: NumberStyle,
    pub min_digits: usize,
    pub max_digits: usize,
    /// The number of digits to leave for the fixed-width numbers that follow, as in `yyyyMMdd`.
    pub reserved_digits: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NumberStyle {
    Unsigned,
    /// Has a minus sign if it is negative.
    Signed,
    /// Like `Signed`, but also has a plus sign if it is longer than `min_digits`.
    SignedIfWide,
    /// The last two digits of a year, which are parsed as 2000 to 2099.
    TwoDigitYear,
    /// The digits after a decimal point. If `min_digits` is 0, the item includes the point itself.
    Fraction,
}

impl NumberItem {
    pub fn is_fixed_width(&self) -> bool {
        self.min_digits == self.max_digits
            && !matches!(self.style, NumberStyle::Signed | NumberStyle::SignedIfWide)
    }
}
