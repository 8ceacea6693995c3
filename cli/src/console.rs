//! What the command prints. A closed pipe or terminal must not end a drain, so nothing here panics as `println!` does.

use std::fmt::Display;
use std::io::Write;

/// One line on standard error, in one write so that the app's output cannot split it.
pub fn say(message: impl Display) {
    _ = std::io::stderr().write_all(format!("lameduck: {message}\n").as_bytes());
}

pub fn print(line: impl Display) {
    _ = writeln!(std::io::stdout(), "{line}");
}

/// Columns as wide as their widest cell.
pub fn print_table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0) + 2;
    let widths: [usize; COLUMNS] = std::array::from_fn(width);
    for row in rows {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        // Cells hold text from registries and callers.
        print(line.trim_end().replace(char::is_control, " "));
    }
}
