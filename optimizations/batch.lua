local samples = use("samples")

-- Loading and collating take the host time for each sample, and so does staging a pageable copy.
local function resize_input(graph, factor)
  graph:select { on = "input" }:scale { factor = factor, fixed = 20 * us }
  for _, task in ipairs(samples.exchanges(graph)) do
    task:scale { factor = factor, fixed = 20 * us }
    task.collective = { bytes = task.collective.bytes * factor }
  end
end

local function apply(graph, params)
  local from = graph:get("batch") or params.from or samples.batch(graph)
  if not from then
    graph:cannot_answer("the trace does not show its batch size: pass from=N")
  elseif from == params.to then
    return graph:already_applied(("the batch is %d"):format(from))
  end
  local factor = params.to / from
  samples.resize(graph, samples.growing(graph, graph:get("batch") and 1 or from), factor)
  resize_input(graph, factor)
  graph.samples = graph.samples * factor
  graph:set("batch", params.to)
  graph:note(("the batch on each GPU goes from %d to %d"):format(from, params.to))
end

return {
  api = 1,
  group = "job",
  summary = "Change the batch size on each GPU",
  how = "DataLoader(dataset, batch_size=N)",
  aliases = { "batch-size" },
  models = [[Kernels of the forward and backward passes are resized through the cost model, so one
that was too small to fill the GPU grows by less than the batch. Input work, copies of it, and
all-to-all and point-to-point traffic grow in proportion. The optimizer, casts of weights, gradient
accumulation and all-reduce, and the host's time for each operator stay. With no GPU in the trace,
operators grow in proportion, but for their dispatch.]],
  leaves_out = [[Libraries that choose a much better or worse kernel at the new size. Parameter work
inside the passes that neither operators nor shapes give away. Tensor-parallel all-reduces. The
effect on convergence.]],
  validated = "On one real pair, a transformer at 8 times the batch: see docs/accuracy.md.",
  parameters = {
    from = {
      type = "integer",
      min = 1,
      max = 1e7,
      help = "the traced batch on each GPU; by default read from the trace's shapes",
    },
    to = { type = "integer", min = 1, max = 1e7, required = true, help = "the new batch" },
  },
  assumptions = samples.assumptions,
  apply = apply,
}
