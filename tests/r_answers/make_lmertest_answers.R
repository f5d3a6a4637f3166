# Write the tests of lmerTest and emmeans to lmertest_answers.json, with the simulated data.
#
# From the top of the checkout, with the R packages lmerTest, emmeans and jsonlite:
#   Rscript tests/r_answers/make_lmertest_answers.R

options(contrasts = c("contr.sum", "contr.poly"))
set.seed(2)

data <- expand.grid(day = c(0, 1, 3, 6), id = sprintf("p%02d", 1:15))
who <- as.integer(data$id)
data$group <- factor(c("a", "b", "c")[1 + who %% 3])
data$visit <- factor(paste0("v", data$day))
data$batch <- factor(sample(paste0("k", 1:5), 60, replace = TRUE))
data$x <- round(rnorm(60), 2)
# The subjects' variance runs from none to large, and the last variable has missing values.
y <- sapply(c(0, 0.4, 2, 1), function(sd) {
  round(rnorm(15, sd = sd)[who] + rnorm(15, sd = sd / 4)[who] * data$day +
    rnorm(5, sd = sd / 2)[data$batch] + 0.3 * data$day * (who %% 3) + rnorm(60), 2)
})
y[sample(60, 8), 4] <- NA
kept <- -c(4, 7, 8, 20, 35, 36, 48)
data <- data[kept, ]
y <- y[kept, ]

answer <- function(formula, reml) {
  centred <- transform(data, x = x - mean(x), day = day - mean(day) * grepl("\\* day", formula))
  control <- lme4::lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
  tests <- lapply(seq_len(ncol(y)), function(j) {
    centred$y <- y[, j]
    fit <- suppressMessages(
      lmerTest::lmer(as.formula(paste("y ~", formula)), centred, REML = reml, control = control)
    )
    table <- anova(fit)
    means <- suppressMessages(
      emmeans::emmeans(fit, "group", at = list(x = 0, day = 0), lmer.df = "satterthwaite")
    )
    pairs <- summary(pairs(means))
    list(
      terms = I(rownames(table)), ss = I(table[["Sum Sq"]]), f = I(table[["F value"]]),
      error_df = I(table$DenDF), p_value = I(table[["Pr(>F)"]]),
      means = summary(means)[c("emmean", "SE", "df")],
      pairs = pairs[c("estimate", "SE", "df", "p.value")]
    )
  })
  list(formula = formula, reml = reml, variables = tests)
}

formulas <- c(
  "group * visit + (1|id)",
  "group * visit + x + (1|id) + (1|batch)",
  "group * visit + (day|id)",
  "group + visit + (day||id)",
  "group * day + (day|id)"
)
jsonlite::write_json(
  list(
    versions = sapply(c("lme4", "lmerTest", "emmeans"), function(p) format(packageVersion(p))),
    design = data, responses = y,
    cases = c(lapply(formulas, answer, reml = TRUE), list(answer(formulas[1], FALSE)))
  ),
  "tests/r_answers/lmertest_answers.json",
  dataframe = "columns", digits = 9, auto_unbox = TRUE, na = "null"
)
