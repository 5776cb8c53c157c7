//! What no single value's type can check.

use anyhow::Result;

use super::{MINOR_VERSIONS, RELATIVE, Recipe};

pub fn check(recipe: &Recipe) -> Result<()> {
    let version = recipe.version();
    if !Recipe::supports(version) {
        let known: Vec<_> = MINOR_VERSIONS.map(|minor| format!("1.{minor}")).collect();
        let message = format!("this kimg cannot bake Kubernetes {version}");
        return Err(recipe.mistake(
            &recipe.kubernetes.version,
            message,
            format!("use a release of {}", known.join(", ")),
        ));
    }
    if let Some(formats) = recipe.output.formats.as_ref().filter(|formats| formats.get_ref().is_empty()) {
        return Err(recipe.mistake(formats, "no output format is chosen", "name one, as in [\"qcow2\"]"));
    }
    for argument in &recipe.os.kernel_args {
        if argument.get_ref().is_empty() || !argument.get_ref().bytes().all(|byte| byte.is_ascii_graphic()) {
            let hint = "give each its own string with no space in it, as in [\"quiet\", \"iommu=pt\"]";
            return Err(recipe.mistake(argument, "this is not one kernel argument", hint));
        }
    }
    for path in recipe.files.iter().map(|file| &file.from) {
        let found = recipe.locate(path);
        if let Err(error) = found.metadata() {
            return Err(recipe.mistake(path, format!("cannot read {}: {error}", found.display()), RELATIVE));
        }
    }
    Ok(())
}
