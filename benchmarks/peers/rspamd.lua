-- Rspamd's own symbols are rounded, and absent near 0.5. This one carries the whole probability.
rspamd_config:register_symbol({
  name = 'BAYES_PROB',
  type = 'postfilter',
  score = 0.0,
  callback = function(task)
    local probability = task:get_mempool():get_variable('bayes_prob', 'double')
    task:insert_result('BAYES_PROB', 1.0, string.format('%.17g', probability or 0.5))
  end,
})
