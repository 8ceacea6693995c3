//! Values as YAML that Envoy and any other parser read alike. serde's writers have no flow style, and leave `on` or
//! `1_000` unquoted, which Envoy's parser does not take for text.

use serde_json::Value;

const WIDTH: usize = 120;

/// These come first, in this order, which is how people read them. Other keys follow by the alphabet.
const ORDER: &str = "role id readiness registry gate drain kind cluster service ip port path starting serving unready \
                     leaving draining drained";

/// On one line.
pub fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(keys) if !keys.is_empty() => {
            let pairs = entries(value).into_iter().map(|(key, value)| format!("{}: {}", scalar(key), flow(value)));
            format!("{{ {} }}", pairs.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

/// A line for each key or item, and more for those that do not fit on one.
pub(super) fn block(value: &Value, indent: usize) -> String {
    let children: Vec<_> = match value {
        Value::Array(items) => items.iter().map(|item| ("-".to_owned(), item)).collect(),
        _ => entries(value).into_iter().map(|(key, value)| (format!("{}:", scalar(key)), value)).collect(),
    };
    let lines = children.into_iter().map(|(label, child)| {
        let line = format!("{:indent$}{label} {}", "", flow(child));
        let can_break = flow(child).starts_with(['[', '{']) && flow(child).len() > 2;
        if line.len() > WIDTH && can_break {
            format!("{:indent$}{label}\n{}", "", block(child, indent + 2))
        } else {
            line
        }
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn entries(value: &Value) -> Vec<(&String, &Value)> {
    let mut entries: Vec<_> = value.as_object().into_iter().flatten().collect();
    entries.sort_by_key(|(key, _)| ORDER.split(' ').position(|known| known == *key).unwrap_or(usize::MAX));
    entries
}

fn scalar(text: &str) -> String {
    const NOT_TEXT: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_word = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte))
        && !NOT_TEXT.contains(&text.to_ascii_lowercase().as_str());
    let is_duration = text.strip_suffix('s').is_some_and(|number| number.trim_end_matches('m').parse::<u32>().is_ok());
    if is_word || is_duration || text.parse::<std::net::Ipv4Addr>().is_ok() {
        return text.into();
    }
    // YAML takes JSON's escapes, and needs them for a few more characters.
    let escape = |letter: char| match letter {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(letter))
        }
        _ => letter.into(),
    };
    Value::from(text).to_string().chars().map(escape).collect()
}
