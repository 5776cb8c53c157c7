//! The recipe's settings, as the files that systemd, containerd and firstboot read.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Result;
use kimg_base::{documents::read_text, mirror_address::Address};
use serde_json::json;
use toml::Spanned;

use super::edit::Editor;
use crate::{
    recipe::{Recipe, Word},
    rootfs::Tree,
};

const UNITS: &str = "/usr/lib/systemd/system";
const UNIT_LINKS: &str = "/etc/systemd/system";
const MAX_UNIT_SIZE: u64 = 1 << 20;

pub fn add(layer: &mut Editor, recipe: &Recipe) -> Result<()> {
    let os = &recipe.os;
    if !os.sysctls.0.is_empty() {
        let lines: String = os.sysctls.0.iter().map(|(name, value)| format!("{name} = {value}\n")).collect();
        layer.write("/usr/lib/sysctl.d/90-recipe.conf", lines, 0o644)?;
    }
    if !os.modules.is_empty() {
        check_modules(recipe, layer.below)?;
        let lines: String = os.modules.iter().map(|module| format!("{}\n", module.get_ref())).collect();
        layer.write("/usr/lib/modules-load.d/recipe.conf", lines, 0o644)?;
    }
    if !os.ntp_servers.is_empty() {
        let lines: String = os.ntp_servers.iter().map(|server| format!("NTP={server}\n")).collect();
        layer.write("/usr/lib/systemd/timesyncd.conf.d/50-recipe.conf", format!("[Time]\n{lines}"), 0o644)?;
    }
    for (registry, mirrors) in &recipe.containers.mirrors {
        layer.write(format!("/etc/containerd/certs.d/{registry}/hosts.toml"), hosts_toml(mirrors), 0o644)?;
    }
    super::runtime_classes::add(layer, recipe)?;
    add_units(layer, recipe)
}

fn hosts_toml(mirrors: &[Address]) -> String {
    let host = |mirror: &Address| {
        let complete = if mirror.has_api_path() { "override_path = true\n" } else { "" };
        format!("[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n{complete}", json!(mirror.to_string()))
    };
    mirrors.iter().map(host).collect()
}

fn check_modules(recipe: &Recipe, root: &Tree) -> Result<()> {
    let indexes = ["modules.dep", "modules.builtin", "modules.alias"];
    let is_index = |path: &&Path| indexes.iter().any(|name| path.ends_with(name));
    let mut text = String::new();
    for path in root.list("/usr/lib/modules").map(|(path, _)| path).filter(is_index) {
        text += &String::from_utf8_lossy(&root.read(path)?).replace('-', "_");
    }
    for module in &recipe.os.modules {
        let name = module.get_ref().as_str().replace('-', "_");
        if !text.contains(&format!("/{name}.ko")) && !text.contains(&format!("alias {name} ")) {
            let hint = "check its name; `kernel = \"generic\"` has drivers that the cloud kernel lacks";
            return Err(recipe.mistake(module, format!("the kernel has no module {}", module.get_ref()), hint));
        }
    }
    Ok(())
}

/// Checks the recipe's own unit files, which needs no image.
pub fn check_units(recipe: &Recipe) -> Result<()> {
    for file in &recipe.os.units {
        let text = read_text(&recipe.locate(file), MAX_UNIT_SIZE).map_err(|error| recipe.blame(file, error))?;
        let is_this = |unit: &&Spanned<Word>| file.get_ref().ends_with(unit.get_ref().as_str());
        if let Some(unit) = recipe.os.enable.iter().find(is_this).filter(|_| install_settings(&text).next().is_none()) {
            return Err(never_started(recipe, unit));
        }
    }
    Ok(())
}

fn never_started(recipe: &Recipe, unit: &Spanned<Word>) -> anyhow::Error {
    let message = format!("nothing would start {}", unit.get_ref());
    recipe.mistake(unit, message, "a unit needs WantedBy= under [Install] to be enabled")
}

fn add_units(layer: &mut Editor, recipe: &Recipe) -> Result<()> {
    for file in &recipe.os.units {
        let name = file.get_ref().file_name().unwrap_or_default().to_string_lossy();
        let text = read_text(&recipe.locate(file), MAX_UNIT_SIZE)?;
        layer.write(Path::new(UNITS).join(&*name), &text, 0o644)?;
    }
    for file in &recipe.os.units {
        let name = file.get_ref().file_name().unwrap_or_default().to_string_lossy();
        // A template is enabled by its instances.
        if !name.contains("@.") {
            enable(layer, &name)?;
        }
    }
    for unit in &recipe.os.enable {
        require_unit(layer, recipe, unit)?;
        if !enable(layer, unit.get_ref().as_str())? {
            return Err(never_started(recipe, unit));
        }
    }
    for unit in &recipe.os.mask {
        require_unit(layer, recipe, unit)?;
        layer.link(&Path::new(UNIT_LINKS).join(unit.get_ref().as_str()), "/dev/null".into())?;
    }
    Ok(())
}

/// Creates the links that `systemctl enable` would. Returns whether there were any.
fn enable(layer: &mut Editor, unit: &str) -> Result<bool> {
    let (mut queue, mut seen, mut any) = (vec![unit.to_owned()], BTreeSet::new(), false);
    while let Some(name) = queue.pop() {
        let Some((path, text)) = find_unit(layer, &name).filter(|_| seen.insert(name.clone())) else { continue };
        for link in install_links(&name, &text) {
            layer.link(&link, path.clone())?;
            any = true;
        }
        queue.extend(install_settings(&text).filter(|(key, _)| *key == "Also").map(|(_, other)| other.to_owned()));
    }
    Ok(any)
}

fn require_unit(layer: &Editor, recipe: &Recipe, unit: &Spanned<Word>) -> Result<()> {
    let hint = "write its whole name, as in \"iscsid.service\", and add its package under [os] packages";
    let missing = || recipe.mistake(unit, format!("the image has no unit {}", unit.get_ref()), hint);
    find_unit(layer, unit.get_ref().as_str()).map(drop).ok_or_else(missing)
}

fn find_unit(layer: &Editor, name: &str) -> Option<(PathBuf, String)> {
    let template =
        name.split_once('@').zip(name.rsplit_once('.')).map(|((stem, _), (_, kind))| format!("{stem}@.{kind}"));
    let names = [name.to_owned()].into_iter().chain(template).filter(|name| !name.contains('/'));
    names.flat_map(|name| [UNIT_LINKS, UNITS].map(|folder| Path::new(folder).join(&name))).find_map(|path| {
        let tree = [&layer.tree, layer.below].into_iter().find(|tree| tree.content(&path).is_ok())?;
        Some((tree.resolve(&path)?, String::from_utf8_lossy(&tree.read(&path).ok()?).into_owned()))
    })
}

/// Returns a pair of key and unit for each unit that is named under `[Install]`.
fn install_settings(unit: &str) -> impl Iterator<Item = (&str, &str)> {
    let after_header = unit.lines().map(str::trim).skip_while(|line| *line != "[Install]").skip(1);
    let settings = after_header.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    settings.flat_map(|(key, others)| {
        others.split_whitespace().filter(|other| !other.contains('/')).map(move |other| (key.trim(), other))
    })
}

fn install_links(name: &str, unit: &str) -> Vec<PathBuf> {
    let links = install_settings(unit).filter_map(|(key, other)| match key {
        "WantedBy" => Some(format!("{other}.wants/{name}")),
        "RequiredBy" => Some(format!("{other}.requires/{name}")),
        "UpheldBy" => Some(format!("{other}.upholds/{name}")),
        "Alias" => Some(other.to_owned()),
        _ => None,
    });
    links.map(|link| Path::new(UNIT_LINKS).join(link)).collect()
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn only_the_install_section_enables_a_unit() {
        let unit = "[Unit]\r\nWantedBy=no.target\r\n[Install]\r\n#WantedBy=no.target\r\nWantedBy = a.target b.target\r\nAlias=y.service\r\n";
        let expected = ["a.target.wants/x.service", "b.target.wants/x.service", "y.service"];
        assert_eq!(install_links("x.service", unit), expected.map(|link| Path::new(UNIT_LINKS).join(link)));
    }
}
