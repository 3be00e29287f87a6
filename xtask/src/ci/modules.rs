//! Checks that each of the gateway's modules uses only the layers below it, and that no files
//! import each other in a circle. Tests are free to use anything.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use syn::visit::{self, Visit};
use xshell::Shell;

/// From the top down. A module may not use another in its own row.
const LAYERS: &[&[&str]] = &[
    &["cli", "embed"],
    &["node"],
    &["transport", "api", "consumers"],
    &["methods", "hub"],
    &["session"],
    &["auth", "backend", "channel", "events"],
    &["settings", "metrics"],
    &["model"],
    &["json", "http_error"],
];

/// The names that lead from the crate's root to a module or an item.
type ItemPath = Vec<String>;

/// For each module that has a file, all the paths that the file names.
type Files = BTreeMap<ItemPath, Source>;

#[derive(Default)]
struct Source {
    /// The module that is being read, which may be one inside the file.
    module: ItemPath,
    /// The modules that it declares, which have files of their own.
    children: Vec<String>,
    /// What each name that the file imports stands for.
    imports: BTreeMap<String, ItemPath>,
    paths: BTreeSet<ItemPath>,
}

pub(super) fn check(sh: &Shell) -> Result<()> {
    let violations = violations(sh, Path::new("crates/neap-gateway/src"))?;
    ensure!(
        violations.is_empty(),
        "the gateway's layers are broken:\n  {}",
        violations.join("\n  ")
    );
    Ok(())
}

fn violations(sh: &Shell, root: &Path) -> Result<Vec<String>> {
    let mut files = Files::new();
    read(sh, root, Vec::new(), &mut files)?;
    let row = |name: &str| LAYERS.iter().position(|row| row.contains(&name));
    let (mut violations, mut graph) = (BTreeSet::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for (module, source) in &files {
        let Some(top) = module.first() else { continue };
        if row(top).is_none() {
            violations.insert(format!("{top} has no layer in {}", file!()));
        }
        for used in source.paths.iter().filter_map(|path| defining_file(path, &files)) {
            if used.first().is_some_and(|other| other != top && row(other) <= row(top)) {
                violations.insert(format!("{} uses {}", module.join("::"), used[0]));
            }
            // A file may use what its parent defines, as methods of one type in several files do.
            if !module.starts_with(used) {
                graph.entry(module).or_default().insert(used);
            }
        }
    }
    violations.extend(circle(&graph));
    Ok(violations.into_iter().collect())
}

/// Reads the file of `module`, and those of the modules in it.
fn read(sh: &Shell, root: &Path, module: ItemPath, files: &mut Files) -> Result<()> {
    let base = root.join(module.join("/"));
    let candidates = [base.with_extension("rs"), base.join("mod.rs"), base.join("lib.rs")];
    let path = candidates.iter().find(|path| sh.path_exists(path));
    let path = path.with_context(|| format!("{} has no file", base.display()))?;
    let syntax =
        syn::parse_file(&sh.read_file(path)?).with_context(|| path.display().to_string())?;

    let mut source = Source { module: module.clone(), ..Source::default() };
    // The modules come first, since a `use` may stand above the `mod` that it refers to.
    source.children.extend(syntax.items.iter().filter_map(|item| match item {
        syn::Item::Mod(it) if it.content.is_none() && !is_test(&it.attrs) => {
            Some(it.ident.to_string())
        }
        _ => None,
    }));
    source.visit_file(&syntax);
    for child in source.children.clone() {
        read(sh, root, [module.clone(), vec![child]].concat(), files)?;
    }
    files.insert(module, source);
    Ok(())
}

fn is_test(attributes: &[syn::Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.any(|it| it.parse_args::<syn::Ident>().is_ok_and(|name| name == "test"))
}

/// Follows re-exports to the file in which the item at `path` is written.
fn defining_file<'a>(path: &[String], files: &'a Files) -> Option<&'a ItemPath> {
    let (module, source) =
        (0..=path.len()).rev().find_map(|end| files.get_key_value(&path[..end]))?;
    match path.get(module.len()).and_then(|item| source.imports.get(item)) {
        Some(original) if original != path => defining_file(original, files),
        _ => Some(module),
    }
}

/// Describes one circle, if there is any.
fn circle(graph: &BTreeMap<&ItemPath, BTreeSet<&ItemPath>>) -> Option<String> {
    let mut rest = graph.clone();
    // A file that uses none of the rest is on no circle.
    while let Some(&leaf) =
        rest.iter().find(|(_, used)| used.iter().all(|it| !rest.contains_key(it))).map(|it| it.0)
    {
        rest.remove(leaf);
    }
    let mut walk = vec![*rest.keys().next()?];
    loop {
        let next = *rest[walk.last()?].iter().find(|used| rest.contains_key(*used))?;
        let seen = walk.iter().position(|&file| file == next);
        walk.push(next);
        if let Some(start) = seen {
            let names: Vec<_> = walk[start..].iter().map(|file| file.join("::")).collect();
            return Some(format!("a circle: {}", names.join(" -> ")));
        }
    }
}

impl Source {
    /// Notes `path`, and returns it as seen from the crate's root. `None` if it leads elsewhere.
    fn note(&mut self, path: &[String]) -> Option<ItemPath> {
        let supers = path.iter().take_while(|name| *name == "super").count();
        let absolute = match &**path.first()? {
            "crate" => path[1..].to_vec(),
            "self" => [&self.module, &path[1..]].concat(),
            "super" => [&self.module[..self.module.len() - supers], &path[supers..]].concat(),
            first if self.children.iter().any(|child| child == first) => {
                [&self.module, path].concat()
            }
            _ => return None,
        };
        self.paths.insert(absolute.clone());
        Some(absolute)
    }

    fn note_use(&mut self, tree: &syn::UseTree, mut path: ItemPath) {
        let (name, alias) = match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.note_use(&step.tree, path);
            }
            syn::UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.note_use(tree, path.clone()));
            }
            syn::UseTree::Glob(_) => return drop(self.note(&path)),
            syn::UseTree::Name(it) => (&it.ident, &it.ident),
            syn::UseTree::Rename(it) => (&it.ident, &it.rename),
        };
        path.extend((name != "self").then(|| name.to_string()));
        if let Some(absolute) = self.note(&path) {
            self.imports.insert(alias.to_string(), absolute);
        }
    }
}

impl Visit<'_> for Source {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if !is_test(&item.attrs) {
            self.module.push(item.ident.to_string());
            visit::visit_item_mod(self, item);
            self.module.pop();
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.note_use(&item.tree, Vec::new());
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A single name is a variable or an import, even if a module has that name too.
        if path.segments.len() > 1 {
            self.note(&path.segments.iter().map(|it| it.ident.to_string()).collect::<Vec<_>>());
        }
        visit::visit_path(self, path);
    }

    /// `pub(super)` and the like import nothing.
    fn visit_vis_restricted(&mut self, _: &syn::VisRestricted) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    fn violations_in(files: &[(&str, &str)]) -> Vec<String> {
        let sh = Shell::new().unwrap();
        let dir = sh.create_temp_dir().unwrap();
        let root = dir.path().join("src");
        files.iter().for_each(|(name, text)| sh.write_file(root.join(name), text).unwrap());
        violations(&sh, &root).unwrap()
    }

    #[test]
    fn a_use_upwards_or_sideways_is_caught_unless_a_test_makes_it() {
        let violations = violations_in(&[
            ("lib.rs", "mod api; mod hub; mod model; mod other; mod transport;"),
            ("api.rs", "use crate::{hub::Hub, transport::Peer};"),
            ("hub.rs", "#[cfg(test)] mod tests { use crate::api::Api; }"),
            ("model.rs", "fn run() { crate::hub::run() }"),
            ("other.rs", ""),
            ("transport.rs", "use crate::model::*;"),
        ]);
        let unlisted = "other has no layer in xtask/src/ci/modules.rs";
        assert_eq!(violations, ["api uses transport", "model uses hub", unlisted]);
    }

    #[test]
    fn a_circle_is_caught_through_a_re_export() {
        let violations = violations_in(&[
            ("lib.rs", "mod hub;"),
            ("hub/mod.rs", "mod a; mod b; mod c; use a::A; struct Hub;"),
            ("hub/a.rs", "use super::b::B;"),
            ("hub/b.rs", "use super::A;"),
            ("hub/c.rs", "use super::{A, Hub};"),
        ]);
        assert_eq!(violations, ["a circle: hub::a -> hub::b -> hub::a"]);
    }
}
