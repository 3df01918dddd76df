//! All the workspaces of one checkout, as the service, `claims diff` and `bake` see them.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use cellfence_core::{
    Time,
    inputs::Inputs,
    workspaces::{
        Module,
        run_plan::{Facts, Wanted},
    },
};

use super::{Claim, Claims, Source, defaults, desired, mistakes, references};
use crate::{
    config::Config,
    inputs::{self, Survey},
    workspaces::Workspaces,
};

#[derive(Clone, Debug, Default)]
pub struct Repository {
    pub wanted: Vec<Wanted>,
    /// One for each of `wanted`.
    pub claims: Vec<Claim>,
    /// The file or the claim, and what is wrong with it.
    pub unread: Vec<(String, String)>,
    own: BTreeSet<String>,
}

impl Claims {
    /// A path that is missing is an error, or a slip in a directory's name would delete every workspace in it.
    pub fn configured(checkout: &Path, settings: &Workspaces) -> io::Result<Self> {
        let mut claims = Self::default();
        for path in &settings.claims {
            claims.read_path(checkout, Path::new(path)).map_err(|error| {
                let advice = "an empty directory needs a .gitkeep";
                io::Error::other(format!("cannot read {path}, which workspaces.claims names ({error}); {advice}"))
            })?;
        }
        claims.reject_duplicates();
        Ok(claims)
    }
}

impl Repository {
    /// Empty if the configuration has no `[workspaces]`.
    pub fn read(checkout: &Path, config: &Config) -> io::Result<Self> {
        let Some(settings) = &config.workspaces else { return Ok(Self::default()) };
        let (claims, top) = (Claims::configured(checkout, settings)?, checkout.canonicalize()?);
        let unread = claims.errors().map(|it| (it.file.clone(), it.to_string())).collect();
        let mut all = Self { unread, own: settings.own_names(), ..Self::default() };
        for claim in claims.valid {
            match wanted(&top, config, settings, &claim) {
                Ok(wanted) => {
                    all.wanted.push(wanted);
                    all.claims.push(claim);
                }
                Err(why) => all.unread.push((claim.claim, format!("{}:{}: {why}", claim.file, claim.line))),
            }
        }
        Ok(all)
    }

    pub fn facts<'a>(&'a self, named: Option<&'a str>, now: Time) -> Facts<'a> {
        let some_unread = !self.unread.is_empty();
        Facts { claims: &self.wanted, some_unread, named, own: &self.own, sources: references::sources, now }
    }

    /// What the workspaces service reads of the checkout.
    pub fn inputs(&self, checkout: &Path, config: &Config) -> Inputs {
        let survey = || {
            let (mut survey, top) = (Survey::new(checkout)?, checkout.canonicalize().ok()?);
            let paths = config.workspaces.iter().flat_map(|it| &it.claims).map(PathBuf::from);
            let mut paths = BTreeSet::from_iter(
                paths.flat_map(|it| Vec::from_iter(defaults::candidates(&it)).into_iter().chain([it])),
            );
            for (claim, wanted) in self.claims.iter().zip(&self.wanted) {
                let dir = Path::new(&claim.file).parent()?;
                paths.extend(claim.files.iter().map(|(source, _)| dir.join(source)));
                paths.extend(matches!(claim.source, Source::Inline(None)).then(|| dir.to_owned()));
                if let Module::Local { dir, .. } = &wanted.desired.spec.module {
                    survey.root(Path::new(dir))?;
                    paths.extend(desired::modules_beside(&top, Path::new(dir)).into_iter().chain([dir.into()]));
                }
            }
            paths.iter().try_for_each(|path| survey.path(path))?;
            // It must know where the cells' roots keep their state.
            let Inputs { paths, modules } = inputs::of_broker(checkout, config);
            survey.inputs.paths.extend(paths);
            survey.inputs.modules.extend(modules);
            self.unread.is_empty().then_some(survey.inputs)
        };
        survey().unwrap_or_else(Inputs::whole_repository)
    }
}

fn wanted(top: &Path, config: &Config, settings: &Workspaces, claim: &Claim) -> Result<Wanted, String> {
    let desired = claim.desired(top)?;
    let existing = settings.existing_state(top, config, &desired)?;
    let interface = mistakes::interface(top, &desired).and_then(Result::ok);
    Ok(Wanted {
        is_handed_over: existing.is_some(),
        state: existing.map_or_else(|| settings.new_state(&desired), Ok)?,
        has_own: settings.has_own(&desired.claim),
        service_account: settings.service_account(&desired),
        modules: match &desired.spec.module {
            Module::Local { dir, .. } => desired::modules_digest(top, Path::new(dir))?,
            Module::Inline(_) | Module::Remote(_) => None,
        },
        is_defaulted: claim.is_defaulted,
        mistake: claim.silent_mistakes(interface.as_ref()).first().map(ToString::to_string),
        desired,
    })
}
