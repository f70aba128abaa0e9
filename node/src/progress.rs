//! Progress bars.

use indicatif::{ProgressBar, ProgressStyle};

use crate::remote::printable;

/// It shows only on a terminal. `unit` is how indicatif writes a position and a length.
pub fn bar(title: &str, length: u64, unit: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {unit}, {{eta}} left"));
    ProgressBar::new(length)
        .with_style(style.expect("the template is valid"))
        .with_message(printable(title))
}
