//! Renders user-data that starts with `## template: jinja`.

use std::io;

use minijinja::{Environment, ErrorKind, UndefinedBehavior, syntax::SyntaxConfig, value::Serde};

use super::{
    Error, Result,
    encoding::{Allowance, too_large},
};

/// Instructions. A template that fills in some names needs a few hundred.
const FUEL: u64 = 100_000;
/// The compiler recurses once for each operator of a chain, and has no limit of its own on that.
const MAX_OPERATORS: usize = 200;

/// cloud-init writes a marker for an unknown variable, which then reaches kubeadm as a node's name. Here it is an error.
pub fn render(file: &str, template: &str, variables: &serde_json::Value, allowance: &Allowance) -> Result<Vec<u8>> {
    check_tags(file, template)?;
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    let syntax = SyntaxConfig::builder().keep_trailing_newline(true).trim_blocks(true).build();
    environment.set_syntax(syntax.map_err(|error| Error(error.to_string()))?);
    environment.set_fuel(Some(FUEL));
    let mut output = Metered { bytes: Vec::new(), allowance };
    let rendered = environment
        .template_from_str(template)
        .and_then(|parsed| parsed.render_captured_to(Serde(variables), &mut output).map(drop));
    let Err(error) = rendered else { return Ok(output.bytes) };

    let line = error.line().unwrap_or(1);
    let cause = match error.kind() {
        ErrorKind::WriteFailure => format!("the template {}", too_large()),
        ErrorKind::UndefinedError => {
            format!("the template uses {}, which this platform's meta-data does not define", variable(template, &error))
        }
        kind => format!("the template cannot be rendered ({kind}); put `{{% raw %}}` around text that is not Jinja"),
    };
    Err(Error(format!("{file} line {line}: {cause}")))
}

/// Counts punctuation and words in each tag, outside its strings. Raw blocks are not compiled.
fn check_tags(file: &str, template: &str) -> Result<()> {
    let (mut in_tag, mut in_raw, mut quote, mut operators) = (false, false, None, 0);
    let mut characters = template.char_indices();
    while let Some((index, character)) = characters.next() {
        let rest = &template[index..];
        let opens = |word| {
            rest.strip_prefix("{%").is_some_and(|tag| tag.trim_start_matches(['-', '+', ' ', '\t']).starts_with(word))
        };
        match (character, quote) {
            _ if in_raw => in_raw = !opens("endraw"),
            _ if !in_tag => {
                (in_raw, in_tag, operators) =
                    (opens("raw"), !opens("raw") && (rest.starts_with("{{") || rest.starts_with("{%")), 0)
            }
            ('\\', Some(_)) => _ = characters.next(),
            (_, Some(open)) => quote = (character != open).then_some(open),
            ('"' | '\'', None) => quote = Some(character),
            _ if rest.starts_with("}}") || rest.starts_with("%}") => in_tag = false,
            _ => operators += usize::from(!character.is_alphanumeric() && character != '_'),
        }
        if operators > MAX_OPERATORS {
            let line = template[..index].split('\n').count();
            return Err(Error(format!(
                "{file} line {line}: a template tag has more than {MAX_OPERATORS} operators and spaces; split it"
            )));
        }
    }
    Ok(())
}

/// The dotted name around the place of the error.
fn variable(template: &str, error: &minijinja::Error) -> String {
    let is_outside = |c: char| !(c.is_ascii_alphanumeric() || "_-.[]\"'".contains(c));
    let name = error.range().and_then(|range| {
        let (before, after) = template.split_at_checked(range.start)?;
        Some(format!("`{}{}`", before.rsplit(is_outside).next()?, after.split(is_outside).next()?))
    });
    name.unwrap_or_else(|| "a variable".to_owned())
}

struct Metered<'a> {
    bytes: Vec<u8>,
    allowance: &'a Allowance,
}

impl io::Write for Metered<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.allowance.spend(bytes.len()).map_err(io::Error::other)?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
