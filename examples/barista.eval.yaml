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

  - name: A caller in a hurry
    repeat: 3
    pass_rate: 60%
    caller:
      goal: Order one small mocha.
      manner: Impatient, with very short sentences.
      max_turns: 4
    expect:
      called: place_order
      judge: The caller asked for a mocha.

  - name: Waits through a pause on a phone line
    audio: true
    caller:
      - How much is a (pause 0.5) small mocha?
    expect:
      called: price
      max_wait: 5
      max_talk_overs: 0
