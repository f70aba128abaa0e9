//! Generated product descriptions in English, German and Chinese.
//!
//! The words are real, so that stemmers, stop words, folding and synonyms have something to do. Their
//! order is random.

use rand::RngExt;

use crate::Rng;
use crate::search::corpus::skewed;

const ENGLISH: &str = "the lamp a red with chair and lamps of wooden table for light is chairs \
    tv running in steel tables to lighting sofa runs blue television garden couch's glass not \
    folding Café gardens set folded wi-fi shelves handmade shelf comfortable comfort new york \
    adjustable easily adjusts children's leather libraries library organised organisation ny \
    weatherproof batteries battery rechargeable 40W généreux drawers drawer polished polishing";
const GERMAN: &str = "die Lampe und Stuhl mit der Lampen für Tisch Stühle rot ein Tische rote Holz \
    aus Garten roten Gärten groß größer Größe Straße Bücher Buch Regal Regale nicht hölzern schön \
    schöne schönsten Küche Küchen Tür Türen weiß weiße Fußboden Häuser Haus klappbar klappbaren \
    Kindern Kinder bequem bequemer Schränke Schrank Öl Ueberzug Überzug";
const CHINESE: &str = "台灯 的 椅子 红色 桌子 和 木质 沙发 花园 折叠 书架 舒适 儿童 皮革 电池 手工 \
    玻璃 蓝色 可调节 厨房 家具 客厅 卧室 现代 简约 不锈钢 防水 充电 抽屉 电视 ＬＥＤ 40瓦 新款 家";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    English,
    German,
    Chinese,
}

impl Language {
    pub const ALL: [Self; 3] = [Self::English, Self::German, Self::Chinese];

    /// The field that has a product's description in this language.
    pub fn field(self) -> &'static str {
        match self {
            Self::English => "text.en",
            Self::German => "text.de",
            Self::Chinese => "text.zh",
        }
    }

    /// A word. The first of each list are the most common.
    pub fn word(self, rng: &mut Rng) -> &'static str {
        let list = match self {
            Self::English => ENGLISH,
            Self::German => GERMAN,
            Self::Chinese => CHINESE,
        };
        let words: Vec<&str> = list.split_whitespace().collect();
        let at = match rng.random_bool(0.5) {
            true => skewed(rng, words.len() as u32) as usize,
            false => rng.random_range(0..words.len()),
        };
        words[at]
    }

    pub fn words(self, rng: &mut Rng, count: usize) -> String {
        let words: Vec<&str> = (0..count).map(|_| self.word(rng)).collect();
        words.join(if self == Self::Chinese { "" } else { " " })
    }

    pub fn sentences(self, rng: &mut Rng, count: usize) -> String {
        let sentence = |_| {
            let length = rng.random_range(3..12);
            let words = self.words(rng, length);
            let (first, rest) = words.split_at(words.ceil_char_boundary(1));
            format!(
                "{}{rest}{}",
                first.to_uppercase(),
                if self == Self::Chinese { "。" } else { ". " }
            )
        };
        (0..count).map(sentence).collect::<String>().trim_end().into()
    }

    /// A word with up to two letters dropped, doubled or swapped.
    pub fn misspelt(self, rng: &mut Rng) -> String {
        let mut letters: Vec<char> = self.word(rng).to_lowercase().chars().collect();
        for _ in 0..rng.random_range(0..3) {
            let at = rng.random_range(0..letters.len());
            match rng.random_range(0..3) {
                0 if letters.len() > 2 => drop(letters.remove(at)),
                1 if at > 0 => letters.swap(at - 1, at),
                _ => letters.insert(at, letters[at]),
            }
        }
        letters.into_iter().collect()
    }

    /// The start of a word.
    pub fn prefix(self, rng: &mut Rng) -> String {
        self.word(rng).to_lowercase().chars().take(rng.random_range(2..5)).collect()
    }
}
