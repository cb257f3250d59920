use std::collections::BTreeMap;

use serde::Deserialize;

use super::*;

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct Device {
    port: u16,
    password: String,
    verify: bool,
    versions: Vec<String>,
}

fn devices(text: &str) -> Result<BTreeMap<String, Device>, String> {
    parse(text, Path::new("f.yml")).and_then(|node| node.to()).map_err(|error| error.to_string())
}

#[test]
fn text_stays_as_written() {
    let read = devices("a: {password: 0123, versions: [2.10, NO], verify: Yes, port: '80'}");
    let versions = vec!["2.10".to_owned(), "NO".to_owned()];
    let expected = Device { port: 80, password: "0123".to_owned(), verify: true, versions };
    assert_eq!(read.unwrap()["a"], expected);
}

#[test]
fn a_map_s_own_keys_win_over_merged_ones() {
    let read = devices("a: &a {port: 1, password: x}\nb:\n  port: 2\n  <<: *a\n").unwrap();
    assert_eq!((read["b"].port, read["b"].password.as_str()), (2, "x"));
}

#[test]
fn errors_name_file_line_and_key() {
    for (text, expected) in [
        ("a:\n  pasword: x", "line 2: a.pasword: unknown key; the nearest known one is `password`"),
        ("a:\n\n  port: 70000", "line 3: a.port: expected u16"),
        ("a:\n  port: 1\n  port: 2", "line 3: a.port: this key is given twice"),
        ("a: {}\n---\nb: {}", "line 3: a second document starts here: remove the `---`"),
    ] {
        assert_eq!(devices(text).unwrap_err(), format!("f.yml, {expected}"));
    }
}

#[test]
fn a_no_break_space_is_pointed_out() {
    let error = devices("a:\n  port:\u{a0}1\n  verify: on").unwrap_err();
    assert!(error.ends_with("(line 2 has a no-break space)"), "{error}");
}

#[test]
fn errors_never_quote_a_value() {
    for text in [
        "a: {password:hunter2}",
        "a:\n  password:hunter2",
        "a:\n  password: \"hunter2",
        "a:\n  password: *hunter2",
        "a:\n  password: !hunter2",
        "a:\n  password: [hunter2]",
        "a:\n  password: hunter2: x",
        "a:\n  port: hunter2",
        "a:\n  verify: hunter2",
    ] {
        let error = devices(text).unwrap_err();
        assert!(error.starts_with("f.yml, line ") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn deep_nesting_and_multiplying_aliases_are_refused() {
    let deep = format!("a: {}{}", "[".repeat(100), "]".repeat(100));
    assert!(devices(&deep).unwrap_err().contains("nested more than 32 deep"));

    let mut multiplying = "a0: &a0 [x]\n".to_owned();
    for level in 1..12 {
        let aliases = vec![format!("*a{}", level - 1); 10].join(",");
        multiplying += &format!("a{level}: &a{level} [{aliases}]\n");
    }
    assert!(devices(&multiplying).unwrap_err().contains("over 32 MiB"));
}

#[test]
fn a_file_saved_on_windows_reads_the_same_and_a_huge_one_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let load = |text: &str| {
        std::fs::write(&file, text).unwrap();
        load::<Device>(file.path(), Variables::Literal)
    };
    assert_eq!(load("\u{feff}port: 1\r\npassword: $x\r\n").unwrap().password, "$x");
    assert!(load(&"#\n".repeat(3 << 20)).unwrap_err().to_string().ends_with("is over 4 MiB"));
}

#[test]
fn variables_are_expanded_once() {
    let variable = |name: &str| (name == "A").then(|| "$A".to_owned());
    let expanded = environment::expand("$A ${A}b $Ab|$$A $1 ${1} ${A $", Path::new("f"), variable);
    assert_eq!(expanded, "$A $Ab |$A $1 ${1} ${A $");
}
