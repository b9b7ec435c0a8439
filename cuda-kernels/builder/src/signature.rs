//! What is known of a kernel once its source has been read.

/// One source file.
pub(crate) struct Unit {
    /// Unique in the whole program.
    pub(crate) name: String,
    pub(crate) kernels: Vec<Kernel>,
    /// The name of each kernel in the unit's PTX.
    pub(crate) device_names: Vec<String>,
}

pub(crate) struct Kernel {
    /// The namespaces around it, outermost first. Anonymous ones are left out.
    pub(crate) namespaces: Vec<String>,
    pub(crate) name: String,
    pub(crate) comment: Vec<String>,
    pub(crate) params: Vec<Param>,
    /// The C function that returns its host address. The name is unique in the whole program.
    pub(crate) accessor: String,
}

pub(crate) struct Param {
    pub(crate) name: Option<String>,
    /// The type with every alias resolved, from which `rust` was derived.
    pub(crate) cpp: String,
    pub(crate) rust: String,
}

impl Kernel {
    /// As in `outer::inner::name`.
    pub(crate) fn path(&self) -> String {
        self.namespaces.iter().map(|namespace| format!("{namespace}::")).collect::<String>()
            + &self.name
    }
}

impl Param {
    pub(crate) fn is_pointer(&self) -> bool {
        self.rust.starts_with('*')
    }
}

/// `text`, with an underscore for each character that a C name cannot have.
pub(crate) fn identifier(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
