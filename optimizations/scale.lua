local selector = use("selector")

return {
  api = 1,
  group = "tool",
  summary = "Make the selected work faster or slower",
  models = [[Every selected task takes 1/speedup of its time. Selections combine, so a task must
match them all. Without on= or class=, both the host's and the GPU's share of a layer, phase or
operator are scaled.]],
  leaves_out = [[The gaps between kernels and the latency of a launch stay as they were, and so does
memory.]],
  validated = "On synthetic traces only, against the generator's own run after the change.",
  parameters = selector.parameters {
    speedup = { above = 0, required = true, help = "how many times faster; 0.5 is twice as slow" },
  },
  apply = function(graph, params)
    local tasks, typed = selector.select(graph, params)
    if #tasks == 0 then
      return selector.matches_nothing(graph, typed)
    end
    graph:note(
      ("%s, at %s times the speed"):format(
        selector.describe(graph, tasks),
        show(params.speedup, "number")
      )
    )
    tasks:scale { speedup = params.speedup }
  end,
}
