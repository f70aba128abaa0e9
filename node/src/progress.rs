//! Progress bars for long-running commands.

use indicatif::{ProgressBar, ProgressStyle};

use crate::remote::printable;

/// Creates a progress bar, which is drawn only if standard error is a terminal. `counter_template`
/// is the indicatif template for its position and length.
pub fn progress_bar(title: &str, length: u64, counter_template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!(
        "{{msg}} {{wide_bar}} {counter_template}, {{eta}} left"
    ));
    ProgressBar::new(length)
        .with_style(style.expect("the template is valid"))
        .with_message(printable(title))
}
