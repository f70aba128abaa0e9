//! Matches a field's path against many wildcard patterns at once, one name at a time.
//!
//! This is a bit-parallel NFA, as in the Shift-And algorithm. The patterns are laid end to end, and
//! a [`State`] has one bit for each position in them. A bit is set if the path so far could have
//! reached that position. A matching byte shifts a bit to the next position, and a wildcard lets it
//! stay where it is. So every byte costs the same, and no pattern can cause backtracking.

/// Each name of a path is matched between these two delimiters, which never occur in UTF-8.
const BEGIN: u8 = 0xFE;
const END: u8 = 0xFF;

/// What a pattern's wildcards mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    /// `*` matches any text, including dots. A dot in a field name is equivalent to nesting.
    Source,
    /// `*` matches any text within one name, `**` matches any number of names, and `\.` matches a
    /// dot within a name.
    Response,
}

/// A set of positions in the patterns.
#[derive(Clone, Debug)]
pub(super) struct State(Vec<u64>);

impl State {
    /// Whether neither this path nor any extension of it can match.
    pub fn is_dead(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }
}

/// The transitions of 64 positions. Each mask has one bit per position.
#[derive(Clone, Debug)]
struct MaskWord {
    /// For each byte, the positions that advance on it.
    advances_on: [u64; 256],
    /// The wildcards that match any byte.
    stays_on_any: u64,
    /// The wildcards that match any byte except a delimiter.
    stays_in_name: u64,
    /// The positions at which a pattern starts.
    first: u64,
    /// The positions at which a pattern has matched.
    last: u64,
}

#[derive(Debug)]
pub(super) struct PathMatcher {
    syntax: Syntax,
    words: Vec<MaskWord>,
    positions: usize,
}

impl PathMatcher {
    pub fn new(patterns: &[String], syntax: Syntax) -> Self {
        let mut matcher = Self { syntax, words: Vec::new(), positions: 0 };
        for pattern in patterns {
            matcher.set_bit(|word| &mut word.first);
            let mut name = String::new();
            for part in pattern.split('.') {
                match part.strip_suffix('\\').filter(|_| syntax == Syntax::Response) {
                    Some(before_dot) => name.extend([before_dot, "."]),
                    None => matcher.add_name(&(std::mem::take(&mut name) + part)),
                }
            }
            if !name.is_empty() {
                matcher.add_name(&name);
            }
            matcher.set_bit(|word| &mut word.last);
            matcher.positions += 1;
        }
        matcher
    }

    /// The state of the empty path.
    pub fn start(&self) -> State {
        State(self.words.iter().map(|word| word.first).collect())
    }

    /// Returns the state after appending `field` to the path.
    pub fn enter(&self, state: &State, field: &str) -> State {
        let mut state = state.clone();
        for name in field.split(|it| it == '.' && self.syntax == Syntax::Source) {
            for byte in [BEGIN].into_iter().chain(name.bytes()).chain([END]) {
                self.step(&mut state, byte);
            }
            // A pattern that matches a prefix of a dotted name matches everything below that
            // prefix.
            if self.matches(&state) {
                break;
            }
        }
        state
    }

    pub fn matches(&self, state: &State) -> bool {
        self.words.iter().zip(&state.0).any(|(word, bits)| word.last & bits != 0)
    }

    fn step(&self, state: &mut State, byte: u8) {
        let mut carry = 0;
        for (word, bits) in self.words.iter().zip(&mut state.0) {
            let stays = word.stays_on_any | if byte < BEGIN { word.stays_in_name } else { 0 };
            let advancing = *bits & word.advances_on[usize::from(byte)];
            *bits = advancing << 1 | carry | *bits & stays;
            carry = advancing >> (u64::BITS - 1);
        }
    }

    fn add_name(&mut self, name: &str) {
        if self.syntax == Syntax::Response && name == "**" {
            return self.set_bit(|word| &mut word.stays_on_any);
        }
        for byte in [BEGIN].into_iter().chain(name.bytes()).chain([END]) {
            match (byte, self.syntax) {
                (b'*', Syntax::Source) => self.set_bit(|word| &mut word.stays_on_any),
                (b'*', Syntax::Response) => self.set_bit(|word| &mut word.stays_in_name),
                _ => {
                    self.set_bit(|word| &mut word.advances_on[usize::from(byte)]);
                    self.positions += 1;
                }
            }
        }
    }

    /// Sets the bit of the position that is being built, in the mask that `mask` selects.
    fn set_bit(&mut self, mask: impl FnOnce(&mut MaskWord) -> &mut u64) {
        let (word, bit) = (self.positions / 64, self.positions % 64);
        if word == self.words.len() {
            let advances_on = [0; 256];
            self.words.push(MaskWord {
                advances_on,
                stays_on_any: 0,
                stays_in_name: 0,
                first: 0,
                last: 0,
            });
        }
        *mask(&mut self.words[word]) |= 1 << bit;
    }
}
