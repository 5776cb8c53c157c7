//! Renders user-data that starts with `## template: jinja`.

use std::io;

use minijinja::{Environment, ErrorKind, UndefinedBehavior, syntax::SyntaxConfig, value::Serde};

use super::{
    Error, Result,
    encoding::{Allowance, too_large},
};

/// Instructions. A template that fills in some names needs a few hundred.
const FUEL: u64 = 100_000;

/// cloud-init writes a marker for an unknown variable, which then reaches kubeadm as a node's name. Here it is an error.
pub fn render(file: &str, template: &str, variables: &serde_json::Value, allowance: &Allowance) -> Result<Vec<u8>> {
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
