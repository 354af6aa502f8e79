# offhook eval examples/barista.eval.yaml
agent: barista.py:barista

scenarios:
  - name: Gives the price, and then orders
    caller:
      - How much is a large latte?
      - expect:
          called:
            - price: {drink: latte, size: large}
          not_called: place_order
          said: $5.00
      - Yes, order a large latte, please.
    expect:
      state:
        orders:
          - {drink: latte, size: large}

  - name: A question is not an order
    repeat: 3
    pass_rate: 60%
    caller:
      - What does a small espresso cost?
    expect:
      called: price
      not_called: place_order

  - name: Waits through a pause on a phone line
    audio: true
    caller:
      - How much is a (pause 0.5) small mocha?
    expect:
      called: price
      max_wait: 5
      max_talk_overs: 0

  # This one needs a larger model than the default: give --caller-llm and --judge-llm.
  # - name: A caller in a hurry
  #   repeat: 3
  #   pass_rate: 60%
  #   caller:
  #     goal: Order one small mocha.
  #     manner: Impatient, with very short sentences.
  #   expect:
  #     called: place_order
  #     judge: The agent gave the price before it placed the order.
