//! Progress bars.

use indicatif::{ProgressBar, ProgressStyle};

use crate::remote::printable;

/// It shows only on a terminal. `counter_template` is how indicatif writes a position and a length.
pub fn progress_bar(title: &str, length: u64, counter_template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!(
        "{{msg}} {{wide_bar}} {counter_template}, {{eta}} left"
    ));
    ProgressBar::new(length)
        .with_style(style.expect("the template is valid"))
        .with_message(printable(title))
}
