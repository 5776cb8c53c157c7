//! Reads a recipe and those that it extends, and merges them before any key is interpreted.

use std::path::Path;

use anyhow::Result;
use kimg_base::{
    documents::{FileKind, TomlFiles, full_path, read_document},
    output::format::Format,
    size::Size,
};
use serde::Deserialize;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    archives, charts, check,
    inputs::Manifests,
    schema::{RELATIVE, Recipe},
};

/// The limit for a recipe together with those that it extends.
const MAX_SIZE: u64 = 1 << 20;
const MAX_EXTENDS: usize = 16;

impl Recipe {
    /// Reads and checks a recipe and its manifests, downloading nothing.
    pub fn load(path: &Path) -> Result<Self> {
        load(path, None)?.checked()
    }

    /// Like [`Self::load`], with the folder `root` standing for `/`.
    pub fn load_under(root: &Path, path: &Path) -> Result<Self> {
        load(&root.join(full_path(path)?.strip_prefix("/")?), Some(root))?.checked()
    }

    fn checked(mut self) -> Result<Self> {
        self = self.named_after_architecture()?;
        check::check(&self)?;
        let recipe = Self {
            manifests: Manifests::load(&self)?,
            archives: archives::find(&self)?,
            charts: charts::load(&self)?,
            ..self
        };
        if recipe.formats().contains(&Format::Ova) { recipe.with_vmware_tools() } else { Ok(recipe) }
    }
}

fn load(path: &Path, root: Option<&Path>) -> Result<Recipe> {
    let mut texts = TomlFiles::new(FileKind::Recipe).under(root);
    let mut chain = vec![texts.add(path, read_document(path, MAX_SIZE)?)?];
    while let Some(base) = base_of(&chain[chain.len() - 1], &texts)? {
        let mistake = |message: &str, hint| texts.mistake(base.span(), message, hint);
        if chain.len() > MAX_EXTENDS {
            let message = format!("`extends` goes more than {MAX_EXTENDS} recipes deep");
            return Err(mistake(&message, "look for recipes that extend each other in a circle"));
        }
        let path = texts.locate(base.span(), base.get_ref().as_ref());
        let text = read_document(&path, MAX_SIZE).map_err(|error| mistake(&format!("{error:#}"), RELATIVE))?;
        if (chain[chain.len() - 1].len() + text.len()) as u64 > MAX_SIZE {
            return Err(mistake(
                &format!("with this one, the recipes are larger than {}", Size(MAX_SIZE)),
                "shorten them",
            ));
        }
        chain.push(texts.add(&path, text)?);
    }

    let mut merged = Spanned::new(0..0, DeTable::new());
    for text in chain.iter().rev() {
        merge(merged.get_mut(), DeTable::parse(text)?.into_inner());
    }
    let recipe =
        Recipe::deserialize(toml::de::Deserializer::from(merged)).map_err(|error| texts.toml_mistake(&error))?;
    Ok(Recipe { texts, ..recipe })
}

fn base_of(text: &str, texts: &TomlFiles) -> Result<Option<Spanned<String>>> {
    #[derive(Deserialize)]
    struct Head {
        extends: Option<Spanned<String>>,
    }
    Ok(toml::from_str::<Head>(text).map_err(|error| texts.toml_mistake(&error))?.extends)
}

/// Merges a recipe over its base. Tables are merged and lists are joined. `formats` and all other values replace the
/// base's.
fn merge<'a>(base: &mut DeTable<'a>, over: DeTable<'a>) {
    for (key, mut value) in over.into_iter().filter(|(key, _)| key.get_ref() != "extends") {
        match (base.get_mut(&key).map(Spanned::get_mut), value.get_mut()) {
            (Some(DeValue::Table(old)), DeValue::Table(new)) => merge(old, std::mem::take(new)),
            (Some(DeValue::Array(old)), DeValue::Array(new)) if key.get_ref() != "formats" => {
                new.iter().for_each(|item| old.push(item.clone()))
            }
            _ => _ = base.insert(key, value),
        }
    }
}

#[cfg(test)]
mod tests {

    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    const BASE: &str = "name = \"é\"\n[kubernetes]\nversion = \"1.34.3\"\n[os]\npackages = [\"a\"]\nsysctls.vm.x = 1\n";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_typo_anywhere_in_a_base_recipe_is_shown_in_that_file(at: Index, typo in "[é\"=.\\[\\]\r\n\t x1]{1,3}") {
            let folder = tempfile::tempdir().unwrap();
            let (head, tail) = BASE.split_at(BASE.floor_char_boundary(at.index(BASE.len())));
            fs_err::write(folder.path().join("base.toml"), format!("{head}{typo}{tail}")).unwrap();
            fs_err::write(folder.path().join("top.toml"), "extends = \"base.toml\"\nname = \"top\"").unwrap();
            if let Err(error) = load(&folder.path().join("top.toml"), None) {
                let shown = error.to_string();
                prop_assert!(shown.contains("base.toml:") && shown.contains("\nhint: "), "{shown}");
            }
        }
    }
}
