local selector = use("selector")

return {
  api = 1,
  group = "tool",
  summary = "Take the selected work away",
  models = [[The selected tasks go, and each kernel's launch with it. Selecting by op=, layer=, range= or
phase= takes the Python time around those launches too. A removed synchronisation no longer waits; all other
ordering stays.]],
  leaves_out = "Memory stays as it was.",
  validated = "On synthetic traces only, against the generator's own run after the change.",
  parameters = selector.parameters {},
  apply = function(graph, params)
    local tasks, typed = selector.select(graph, params)
    if typed == "" then
      graph:bad_usage("say what to remove, such as class=elementwise, layer='head*' or op=aten::dropout")
    end
    if #tasks == 0 then
      return selector.matches_nothing(graph, typed)
    end
    graph:note("removed " .. selector.describe(graph, tasks))
    tasks:remove()
  end,
}
