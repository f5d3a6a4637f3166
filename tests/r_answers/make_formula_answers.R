# Write what R makes of some formulas to formula_answers.json, with the simulated data.
#
# From the top of the checkout, with the R packages car, lme4 and jsonlite:
#   Rscript tests/r_answers/make_formula_answers.R

options(contrasts = c("contr.sum", "contr.poly"))
set.seed(1)

full <- expand.grid(day = c(3, 4, 6, 9), A = c("a1", "a2"), id = sprintf("p%02d", 1:12))
who <- as.integer(full$id)
full$group <- factor(c("ctl", "drug")[1 + who %% 2])
full$visit <- factor(paste0("v", full$day))
full$B <- factor(sample(c("b1", "b2"), nrow(full), replace = TRUE))
full$x <- round(rexp(nrow(full)) + 5, 2)
full$y <- round(
  rnorm(12, sd = 2)[who] + rnorm(12, sd = 0.6)[who] * full$day + 0.1 * full$day^2 + full$x +
    rnorm(24)[2 * who - (full$A == "a1")] + rnorm(nrow(full)), 2
)
lost <- sort(sample(nrow(full), 11))
data <- full[-lost, ]

model <- function(formula) as.formula(paste("y ~", formula))
for_each <- function(formulas, answer) setNames(lapply(formulas, answer), formulas)
rows <- function(table) {
  table <- as.data.frame(table)
  rownames(table) <- trimws(rownames(table))
  table <- table[rownames(table) != "(Intercept)", ]
  list(terms = I(rownames(table)), df = I(table$Df), ss = I(table[["Sum Sq"]]),
       f = I(table[["F value"]]))
}
strata <- function(formula, data) {
  unname(lapply(summary(aov(model(formula), data)), function(stratum) rows(stratum[[1]])))
}
mixed <- function(formula) {
  control <- lme4::lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
  fit <- lme4::lmer(model(formula), data, control = control)
  variances <- as.data.frame(lme4::VarCorr(fit))
  list(log_likelihood = as.numeric(logLik(fit)), fitted = I(unname(fitted(fit))),
       variances = I(variances$vcov[is.na(variances$var2)]),
       correlations = I(variances$sdcor[!is.na(variances$var2)]))
}
# Every covariate is centred, and so is a product of centred ones.
type3_centred <- function(formula) {
  formula <- model(formula)
  environment(formula) <- list2env(list(I = function(values) values - mean(values)))
  centred <- transform(data, x = x - mean(x), day = day - mean(day))
  rows(car::Anova(lm(formula, centred), type = 3))
}

answers <- list(
  tool = sprintf("R %s, car %s, lme4 %s", getRversion(), packageVersion("car"),
                 packageVersion("lme4")),
  data = as.list(full),
  lost = lost - 1,
  poly = unname(poly(data$x, 4)[, 1:4]),
  type1 = for_each(
    c("A * B * group", "A * B + x", "A:B + B + A", "A * x * B * group", "(A + B + group + x)^2",
      "(A + B + group)^3 - A:B:group", "(A + B) * (group + x)", "group * visit + id",
      "A * poly(x, 2) + B", "x + I(x^2) + I(x^3)", "I(x^2) + A"),
    function(formula) rows(anova(lm(model(formula), data)))
  ),
  type3_centred = for_each(
    c("x + I(x^2)", "A * (x + I(x^2))", "x + day + I(x * day) + I(day^2)", "A * poly(day, 3)"),
    type3_centred
  ),
  aov = for_each(
    c("group * A * visit + Error(id/(A * visit))", "group * A + visit + Error(id/A)",
      "group * day + Error(id/day)"),
    function(formula) strata(formula, full)
  ),
  aov_unbalanced = for_each(
    c("visit * group + Error(id)", "visit * A + Error(id/A)"),
    function(formula) strata(formula, data)
  ),
  lmer = for_each(
    c("day + (day||id)", "day + (0 + day|id) + (1|id)", "day + (0 + day|id)", "day + (day - 1|id)",
      "group * day + A + (1 + day||id) + (1|id:A)", "visit + (day||id)", "A + day + (day||id/A)",
      "day + x + (day|id) + (0 + x|id)", "day + x + (day + x||id)", "A + day + (0 + A|id)",
      "A + poly(day, 2) + (1|id)", "poly(day, 2) + (poly(day, 2)|id)",
      "(A + day + group)^2 + (1|id)", "day + I(day^2) + (day + I(day^2)||id)"),
    mixed
  )
)
jsonlite::write_json(answers, "tests/r_answers/formula_answers.json", auto_unbox = TRUE,
                     digits = 12, na = "null")
