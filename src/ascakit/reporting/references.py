"""The sources that a methods paragraph may cite."""

# By the name that the text gives each.
REFERENCES = {
    "Aitchison, 1986": "Aitchison J (1986). The Statistical Analysis of Compositional Data. "
    "Chapman & Hall, London.",
    "Anderson and ter Braak, 2003": "Anderson MJ, ter Braak CJF (2003). Permutation tests for "
    "multi-factorial analysis of variance. Journal of Statistical Computation and Simulation 73, "
    "85-113.",
    "Barnes et al., 1989": "Barnes RJ, Dhanoa MS, Lister SJ (1989). Standard normal variate "
    "transformation and de-trending of near-infrared diffuse reflectance spectra. Applied "
    "Spectroscopy 43, 772-777.",
    "Benjamini and Hochberg, 1995": "Benjamini Y, Hochberg Y (1995). Controlling the false "
    "discovery rate: a practical and powerful approach to multiple testing. Journal of the Royal "
    "Statistical Society B 57, 289-300.",
    "Box and Cox, 1964": "Box GEP, Cox DR (1964). An analysis of transformations. Journal of the "
    "Royal Statistical Society B 26, 211-246.",
    "Chen and Qin, 2010": "Chen SX, Qin YL (2010). A two-sample test for high-dimensional data "
    "with applications to gene-set testing. Annals of Statistics 38, 808-835.",
    "de Figueiredo et al., 2023": "de Figueiredo M, Giannoukos S, Rudaz S, Zenobi R, Boccard J "
    "(2023). Efficiently handling high-dimensional data from multifactorial designs with unequal "
    "group sizes using Rebalanced ASCA (RASCA). Journal of Chemometrics 37, e3401.",
    "Dieterle et al., 2006": "Dieterle F, Ross A, Schlotterbeck G, Senn H (2006). Probabilistic "
    "quotient normalization as robust method to account for dilution of complex biological "
    "mixtures. Application in 1H NMR metabonomics. Analytical Chemistry 78, 4281-4290.",
    "Durbin and Rocke, 2003": "Durbin B, Rocke DM (2003). Estimation of transformation parameters "
    "for microarray data. Bioinformatics 19, 1360-1367.",
    "Freedman and Lane, 1983": "Freedman D, Lane D (1983). A nonstochastic interpretation of "
    "reported significance levels. Journal of Business & Economic Statistics 1, 292-298.",
    "Geladi et al., 1985": "Geladi P, MacDougall D, Martens H (1985). Linearization and "
    "scatter-correction for near-infrared reflectance spectra of meat. Applied Spectroscopy 39, "
    "491-500.",
    "Holm, 1979": "Holm S (1979). A simple sequentially rejective multiple test procedure. "
    "Scandinavian Journal of Statistics 6, 65-70.",
    "Langsrud, 2005": "Langsrud Ø (2005). Rotation tests. Statistics and Computing 15, 53-60.",
    "Law et al., 2014": "Law CW, Chen Y, Shi W, Smyth GK (2014). voom: precision weights unlock "
    "linear model analysis tools for RNA-seq read counts. Genome Biology 15, R29.",
    "Madssen et al., 2021": "Madssen TS, Giskeødegård GF, Smilde AK, Westerhuis JA (2021). "
    "Repeated measures ASCA+ for analysis of longitudinal intervention studies with multivariate "
    "outcome data. PLOS Computational Biology 17, e1009585.",
    "Maris and Oostenveld, 2007": "Maris E, Oostenveld R (2007). Nonparametric statistical testing "
    "of EEG- and MEG-data. Journal of Neuroscience Methods 164, 177-190.",
    "Martens and Stark, 1991": "Martens H, Stark E (1991). Extended multiplicative signal "
    "correction and spectral interference subtraction: new preprocessing methods for near infrared "
    "spectroscopy. Journal of Pharmaceutical and Biomedical Analysis 9, 625-635.",
    "Martin and Govaerts, 2020": "Martin M, Govaerts B (2020). LiMM-PCA: combining ASCA+ and "
    "linear mixed models to analyse high-dimensional designed data. Journal of Chemometrics 34, "
    "e3232.",
    "Olejnik and Algina, 2003": "Olejnik S, Algina J (2003). Generalized eta and omega squared "
    "statistics: measures of effect size for some common research designs. Psychological Methods "
    "8, 434-447.",
    "Robinson and Oshlack, 2010": "Robinson MD, Oshlack A (2010). A scaling normalization method "
    "for differential expression analysis of RNA-seq data. Genome Biology 11, R25.",
    "Satterthwaite, 1946": "Satterthwaite FE (1946). An approximate distribution of estimates of "
    "variance components. Biometrics Bulletin 2, 110-114.",
    "Savitzky and Golay, 1964": "Savitzky A, Golay MJE (1964). Smoothing and differentiation of "
    "data by simplified least squares procedures. Analytical Chemistry 36, 1627-1639.",
    "Smilde et al., 2005": "Smilde AK, Jansen JJ, Hoefsloot HCJ, Lamers RJAN, van der Greef J, "
    "Timmerman ME (2005). ANOVA-simultaneous component analysis (ASCA): a new tool for analyzing "
    "designed metabolomics data. Bioinformatics 21, 3043-3048.",
    "Smyth, 2004": "Smyth GK (2004). Linear models and empirical Bayes methods for assessing "
    "differential expression in microarray experiments. Statistical Applications in Genetics and "
    "Molecular Biology 3, Article 3.",
    "Thiel et al., 2017": "Thiel M, Féraud B, Govaerts B (2017). ASCA+ and APCA+: extensions of "
    "ASCA and APCA in the analysis of unbalanced multifactorial designs. Journal of Chemometrics "
    "31, e2895.",
    "Tobin, 1958": "Tobin J (1958). Estimation of relationships for limited dependent variables. "
    "Econometrica 26, 24-36.",
    "Yeo and Johnson, 2000": "Yeo IK, Johnson RA (2000). A new family of power transformations to "
    "improve normality or symmetry. Biometrika 87, 954-959.",
}


def cited_in(text: str) -> list[str]:
    """List the sources that a text cites, in alphabetical order."""
    return [source for name, source in REFERENCES.items() if name in text]
